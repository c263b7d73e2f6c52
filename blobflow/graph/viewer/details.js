// The side panel: the selected task or fold, or else where the time went.

const MOST_LISTED = 8;
const HAZARD_MEANINGS = {
  RAW: "Read after write: the later task needs the data",
  WAR: "Write after read: the later task replaces what the earlier one reads",
  WAW: "Write after write: both tasks write the Blob",
};

class Details {
  constructor(trace, view, search) {
    Object.assign(this, { trace, view, search });
    this.overview = this.describeTrace();
    view.on("select", () => this.show());
    this.show();
  }

  show() {
    const { selection, task } = this.view;
    let parts = this.overview;
    if (selection) parts = task === null ? this.describeFold(selection) : this.describeTask(task);
    $("details").replaceChildren(...present(parts));
    $("details").scrollTop = 0;
  }

  // Only the rows that are asked for are built: one Blob may have 100,000 readers.
  section(title, items, describe, most = MOST_LISTED) {
    if (!items.length) return null;
    let shown = 0;
    const extend = (count) => {
      more.before(...items.slice(shown, (shown += count)).map(describe));
      more.textContent = `${whole(items.length - shown)} more`;
      if (shown >= items.length) more.remove();
    };
    const more = html("button", { class: "more", onclick: () => extend(50) });
    const section = html("div", { class: "group" }, html("h3", {}, title), more);
    extend(most);
    return section;
  }

  row(onclick, mark, name, aside, ...below) {
    const top = html("span", { class: "top" }, mark, html("b", {}, name), html("em", {}, aside));
    return html("button", { class: "row", onclick }, top, below);
  }

  taskRow = (task, ...below) => {
    const { trace, view } = this;
    const state = trace.state(task);
    const cost = state === "done" ? duration(trace.duration(task)) : this.stateTag(state);
    const name = [trace.name(task), " ", html("small", {}, trace.layer(task))];
    return this.row(() => view.selectTask(task), swatch(view.colourOf[task]), name, cost, below);
  };

  linkRow = ({ task, hazards }) =>
    this.taskRow(
      task,
      hazards.slice(0, MOST_LISTED).map(({ kind, blob }) => {
        const tag = html("abbr", { class: kind, title: HAZARD_MEANINGS[kind] }, kind);
        return html("span", { class: "below" }, tag, this.trace.blobLabel(blob));
      }),
      hazards.length > MOST_LISTED && this.below(`${hazards.length - MOST_LISTED} more hazards`),
    );

  below = (text) => text && html("span", { class: "below" }, text);
  stateTag = (state) => html("span", { class: `tag ${state}` }, state);

  heading(...title) {
    const onclick = () => this.view.select(null);
    const close = html("button", { title: "Close", onclick }, "✕");
    return html("h2", {}, html("span", {}, title), close);
  }

  facts(entries) {
    const rows = Object.entries(entries).filter(([, value]) => value);
    return html("dl", {}, rows.map(([key, value]) => [html("dt", {}, key), html("dd", {}, value)]));
  }

  longest(title, tasks) {
    const { duration, ran } = this.trace;
    const sorted = tasks.filter(ran).sort((a, b) => duration(b) - duration(a));
    return this.section(title, sorted, (task) => this.taskRow(task));
  }

  problems(tasks) {
    const { trace } = this;
    const byState = Map.groupBy(tasks, trace.state);
    const describe = (task) => this.taskRow(task, this.below(trace.error(task)));
    return ["failed", "cancelled", "pending", "skipped"].map((state) =>
      this.section(state, byState.get(state) ?? [], describe, 3),
    );
  }

  describeTrace() {
    const { trace, view } = this;
    if (!trace.count) return [html("p", { class: "note" }, "This trace holds no tasks.")];
    const most = view.families[0].time || 1;
    const family = ({ name, key, time, count, colour }) => {
      const style = `width:${(100 * time) / most}%;background:var(--op${colour})`;
      const mask = () => Uint8Array.from(trace.tasks.family.index, (other) => other === key);
      return this.row(
        () => this.search.show(name, mask()),
        swatch(colour),
        [name, " ", html("small", {}, `× ${whole(count)}`)],
        duration(time),
        html("span", { class: "meter" }, html("i", { style })),
      );
    };
    return [
      this.problems(trace.troubled),
      this.section("Time by kind of op", view.families, family, PALETTE_SIZE),
      this.longest("Longest on the critical path", trace.critical),
      html("p", { class: "note" }, "Click a task to see its Blobs and what it waited for."),
    ];
  }

  describeFold({ from, to, title, layer }) {
    const { trace } = this;
    const tasks = range(from, to);
    const work = (some) => duration(some.reduce((sum, task) => sum + trace.duration(task), 0));
    return [
      this.heading(title),
      this.facts({
        Layer: layer,
        Tasks: whole(tasks.length),
        Work: work(tasks),
        Critical: work(tasks.filter((task) => trace.isCritical[task])),
      }),
      this.problems(tasks),
      this.longest("Longest tasks", tasks),
    ];
  }

  describeTask(task) {
    const { trace, view } = this;
    const at = (moment) => trace.tasks[moment][task] !== null && instant(trace.tasks[moment][task]);
    const { text, blame, hint } = explainWait(trace, task);
    const access = (row) => {
      const blob = trace.accesses.blob[row];
      const label = trace.blobLabel(blob);
      const mode = html("abbr", {}, textAt(trace.accesses.mode, row));
      const nbytes = trace.blobs.nbytes[blob]; // 0 for a temporary in a replay's arena
      const size = nbytes > 0 && bytes(nbytes);
      const users = () => {
        const mask = new Uint8Array(trace.count);
        trace.accesses.blob.forEach((b, at) => (mask[trace.accesses.task[at]] |= b === blob));
        this.search.show(label, mask);
      };
      const layout = textAt(trace.blobs.layout, blob);
      return this.row(users, mode, label, size, !label.startsWith(layout) && this.below(layout));
    };
    return [
      this.heading(swatch(view.colourOf[task]), trace.name(task)),
      html(
        "p",
        { class: "tags" },
        html("span", { class: "tag" }, `#${trace.tasks.id[task]}`),
        this.stateTag(trace.state(task)),
        trace.isCritical[task] && html("span", { class: "tag critical" }, "critical path"),
      ),
      trace.error(task) && html("pre", { class: "error" }, trace.error(task)),
      html(
        "div",
        { class: "why" },
        html("p", {}, text),
        blame && this.linkRow(blame),
        hint && html("p", { class: "hint" }, hint),
      ),
      this.facts({
        Source: html("code", {}, trace.source(task)),
        Layer: trace.layer(task),
        Pass: trace.pass(task),
        Lane: present([trace.device(task), trace.lane(task)]).join(" · "),
        Duration: trace.ran(task) && at("finished") && duration(trace.duration(task)),
        Submitted: at("submitted"),
        Ready: at("ready"),
        Started: trace.ran(task) && at("started"),
        Finished: at("finished"),
      }),
      this.section("Blobs", trace.accessesOf(task), access),
      this.section("Depends on", trace.dependencies(task), this.linkRow),
      this.section("Needed by", trace.dependents(task), this.linkRow),
    ];
  }
}
