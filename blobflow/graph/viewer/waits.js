// Why a task started when it did, or not at all: a sentence, and the task to blame if one is.

function explainWait(trace, task) {
  if (trace.ran(task)) return explainStart(trace, task);
  const state = trace.state(task);
  if (state === "skipped") return explainSkip(trace, task);
  if (state !== "pending") return { text: `It never started: it is ${state}.` };
  const [last] = trace.dependencies(task);
  return last && trace.state(last.task) === "pending"
    ? { text: "It is still waiting for a dependency:", blame: last }
    : { text: "No dependency holds it. It is running, or waiting for a lane." };
}

// Of the submission, the last dependency and the lane's previous task, the latest is the cause.
function explainStart(trace, task) {
  const { submitted, started, finished } = trace.tasks;
  const [last] = trace.dependencies(task);
  const inputsAt = last ? (finished[last.task] ?? started[task]) : -Infinity;
  const freeAt = Math.max(submitted[task], inputsAt);
  const previous = trace.beforeOnLane[task];
  const laneAt = finished[previous] ?? -Infinity;
  const lag = `It started ${duration(Math.max(0, started[task] - Math.max(freeAt, laneAt)))} after`;
  if (laneAt > freeAt) {
    const text = `It waited ${duration(laneAt - freeAt)} for a lane. ${lag} this task left it:`;
    return { text, blame: { task: previous, hazards: [] } };
  }
  if (inputsAt > submitted[task]) {
    const reuse = last.hazards.every((hazard) => hazard.kind !== "RAW");
    return {
      text: `It waited for a dependency. ${lag} the last one finished:`,
      blame: last,
      hint: reuse && "No data flows here: it only reuses the Blob. A new Blob would not wait.",
    };
  }
  const idle = last ? ` Its inputs were ready ${duration(submitted[task] - inputsAt)} before.` : "";
  return { text: `It waited for the host to submit it.${idle} ${lag} that.` };
}

// A failure spreads from writers only, so WAR hazards are not followed.
function explainSkip(trace, task) {
  const spreads = (link) =>
    !["done", "pending"].includes(trace.state(link.task)) &&
    link.hazards.some((hazard) => hazard.kind === "RAW");
  let link = { task };
  while (link && trace.state(link.task) === "skipped") {
    link = trace.dependencies(link.task).find(spreads);
  }
  if (!link) return { text: "It was skipped because of a failure from before the trace." };
  const hint = !trace.error(task) && trace.error(link.task);
  return { text: "It was skipped because of this task:", blame: link, hint };
}
