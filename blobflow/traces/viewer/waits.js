// Why a task started when it did, or not at all. The answer is a list of steps in the order of
// time, each with a sentence and perhaps a link to the task that is to blame, a hint and a length.

function explainWait(trace, task) {
  if (trace.ran(task)) return [...explainStart(trace, task), ...explainEnd(trace, task)];
  const state = trace.state(task);
  if (state === "skipped") return [explainSkip(trace, task)];
  if (state !== "pending") return [{ text: `It never started: it is ${state}.` }];
  const [last] = trace.dependencies(task);
  return last && !hasEnded(trace, last.task)
    ? [{ text: "It is still waiting for a dependency:", blame: last }]
    : [{ text: "No dependency holds it. It is waiting for a lane." }];
}

const hasEnded = (trace, task) => trace.state(task) !== "pending";
const isMessage = (link) => link.hazards.every(({ kind }) => kind === "message");

// The task behind the longest of the steps, or null.
function causeOf(steps) {
  const blaming = steps.filter((step) => step.blame);
  return blaming.sort((a, b) => b.length - a.length)[0]?.blame.task ?? null;
}

// A task waits for its submission, then for its last dependency, then for its lane.
function explainStart(trace, task) {
  const { submitted, started, finished, released } = trace.tasks;
  // A GPU's times may be off by microseconds, so nothing that it waited for ends after its start.
  const endOf = (other) => Math.min(released[other] ?? Infinity, started[task]);
  const links = trace.dependencies(task).filter((link) => !isMessage(link));
  const steps = [];
  let free = submitted[task];
  const wait = (what, until, blame, hint) => {
    const length = until - free;
    const text = `${steps.length ? "Then it" : "It"} waited ${duration(length)} for ${what}:`;
    steps.push({ text, blame, hint, length });
    free = until;
  };
  if (links.length && endOf(links[0].task) > free) {
    const only = (wanted) => links[0].hazards.every(({ kind }) => kind === wanted);
    const role = only("after") ? "a task that it follows" : only("WAR") ? "a reader" : "the writer";
    wait(role, endOf(links[0].task), links[0], reuseHint(trace, links, free, endOf));
  }
  const previous = trace.beforeOnLane[task];
  const laneFree = Math.min(finished[previous] ?? Infinity, started[task]);
  if (previous >= 0 && laneFree > free) {
    wait("a lane, which was busy with", laneFree, { task: previous, hazards: [] });
  }
  const late = started[task] - free;
  const lag = late > 0 ? `It started ${duration(late)} after that.` : "It then started at once.";
  if (steps.length) return [...steps, { text: lag }];
  const early = links.length && duration(free - endOf(links[0].task));
  const idle = early ? ` Its inputs were ready ${early} before.` : "";
  return [{ text: `It waited for the host to submit it.${idle} ${lag}` }];
}

// Once it has started, a task may wait for another rank, or for the condition of `finish_when`.
function explainEnd(trace, task) {
  const { sender, rank, started, finished, released } = trace.tasks;
  if (sender[task] === null) {
    const late = released[task] - finished[task];
    return late > 0 ? [{ text: `It left its lane, and its condition took ${duration(late)}.` }] : [];
  }
  const blame = trace.dependencies(task).find((link) => link.task === sender[task]);
  const [other, length] = [`rank ${rank[sender[task]]}`, started[sender[task]] - started[task]];
  const first =
    length > 0
      ? { text: `Then it waited ${duration(length)} for ${other} to come to:`, blame, length }
      : { text: `By then ${other} had been at this for ${duration(-length)}:`, blame, length: 0 };
  if (released[task] === null) return [first];
  const transit = Math.max(0, released[task] - started[task] - first.length);
  return [first, { text: `The message took ${duration(transit)} more.` }];
}

// What it would gain to write to new Blobs. `links` are the dependencies, the last to end first.
function reuseHint(trace, links, submitted, endOf) {
  const onlyReuses = (link) => link.hazards.every(({ kind }) => ["WAR", "WAW"].includes(kind));
  const avoidable = (link) =>
    onlyReuses(link) && !link.hazards.some(({ blob }) => trace.blobs.ours[blob]);
  if (onlyReuses(links[0]) && !avoidable(links[0])) {
    return "No data flows here: blobflow reuses this memory on purpose.";
  }
  const waited = links.filter((link) => endOf(link.task) > submitted);
  const needed = waited.find((link) => !avoidable(link));
  const spared = needed ? waited.slice(0, waited.indexOf(needed)) : waited;
  if (!spared.length) {
    const hint = "It also reuses a Blob, but a new one would save nothing: this wait is longer.";
    return waited.some(avoidable) && hint;
  }
  const blobs = new Set(spared.flatMap((link) => link.hazards.map(({ blob }) => blob)));
  const remedy = blobs.size > 1 ? `New Blobs for the ${blobs.size} that it reuses` : "A new Blob";
  const saving = endOf(links[0].task) - (needed ? endOf(needed.task) : submitted);
  const rest = needed
    ? `It would still wait for ${trace.name(needed.task)} #${trace.tasks.id[needed.task]}.`
    : "That needs a free lane.";
  return `No data flows here. ${remedy} would save up to ${duration(saving)}. ${rest}`;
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
