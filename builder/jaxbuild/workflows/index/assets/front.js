"use strict";

const MARKS = { passed: "✓", failed: "✗", yanked: "⊘" };
const KERNELS = ["solve", "random", "tridiagonal"];
const EVIDENCE = {
  hardware: "The kernels gave right values on the target's own system and hardware.",
  emulated: "The kernels gave right values from the target's real binaries, under an emulator.",
  compiled: "The target's real compiler accepted the kernels. Nothing ran on the device.",
  lowered: "The kernels were lowered for the target. Nothing was compiled or run on it.",
  inspected: "The files were read. The kernels were not all run.",
};
const MOST_NAMED = 3;
const LEGEND = "One mark for each Python. Dashed: the checks passed, but no kernel ran on the target.";

const byId = (id) => document.getElementById(id);
const unique = (items) => [...new Set(items)];
const natural = (a, b) => a.localeCompare(b, "en", { numeric: true });
const sets = JSON.parse(byId("sets").textContent); // Newest first.
// In a large index, `sets` starts with only this many releases of each platform. Otherwise it is 0.
const depth = Number(byId("older").dataset.depth);
const COLUMNS = Math.min(depth || Infinity, 14);
// The address bar may hold a login, which must not reach a line that people share.
const root = location.href.replace(/[?#].*/, "").replace(/[^/]*$/, "").replace(/\/\/[^/]*@/, "//");
const records = new Map();
const installLines = new Map();
let current;

/** Strings among `children` become text, never markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Data comes as a script that calls us back, because a page that is opened as a file cannot fetch. */
function load(path) {
  const script = element("script", { src: root + path });
  document.head.append(script);
  return new Promise((resolve) => {
    script.onload = script.onerror = ({ type }) => {
      script.remove();
      resolve(type === "load");
    };
  });
}

function table(headings, rows, className = "") {
  const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
  const cell = (content) => (content.tagName === "TH" ? content : element("td", {}, content));
  const body = rows.map((row) => element("tr", {}, ...row.map(cell)));
  const parts = [element("thead", {}, head), element("tbody", {}, ...body)];
  return element("div", { className: "scroll" }, element("table", { className }, ...parts));
}

const chip = (state) => element("span", { className: `chip ${state}` }, state);
const caveat = (lead, text) => element("p", {}, element("strong", {}, lead), text);
const quiet = (text) => element("p", { className: "quiet" }, text);

// Install lines. They come with a set's record, and lack only the site's URL.

// Percent-encoding is the one quoting that every shell reads alike.
const plainRoot = root.replace(/[!$&'()*;`|]/g, (c) => `%${c.charCodeAt(0).toString(16).toUpperCase()}`);
const withRoot = (text) => text.replaceAll("{site}/", () => plainRoot);

function copyable(text) {
  const code = element("pre", {}, text);
  const button = element("button", { type: "button" }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // Browsers give no clipboard to a page on plain HTTP.
      getSelection().selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
  return element("div", { className: "code" }, code, button);
}

function stepsFor(set, tool) {
  if (set.state !== "passed") {
    const what = set.state === "failed" ? "failed" : "was yanked";
    return [element("p", {}, `This set ${what}, so there is nothing to install. Choose another release.`)];
  }
  const lines = installLines.get(set.name)?.[tool];
  if (!lines) return [];
  return [
    ...lines.steps.flatMap(({ say, text }) => [quiet(say), copyable(withRoot(text))]),
    ...lines.notes.map(quiet),
    quiet("Keep the full versions: without them, a newer stock release wins."),
  ];
}

function showSteps() {
  byId("tools").hidden = current.state !== "passed";
  byId("steps").replaceChildren(...stepsFor(current, document.querySelector("#tools :checked").value));
}

// The chosen set's wheels and checks, from its record.

function checksTable(checks) {
  const row = (c) => [c.name, chip(c.status), c.evidence ?? "–", [c.detail, c.remedy ?? []].flat().join("\n")];
  return table(["Check", "Status", "Evidence", "Detail"], checks.map(row));
}

/** A long list of patches is mostly those for known bugs, which have a table of their own. */
function patchesOf(file, bugs) {
  const fixes = unique((bugs?.fixed ?? []).map((bug) => bug.patch)).filter((name) => file.patches.includes(name));
  if (fixes.length <= MOST_NAMED) return file.patches.join(", ");
  return [...file.patches.filter((name) => !fixes.includes(name)), `${fixes.length} patches for known bugs`].join(", ");
}

function bugList(title, bugs) {
  const row = (bug) => {
    const link = /^https?:/.test(bug.link) ? [" ", element("a", { href: bug.link, rel: "noreferrer" }, "Report")] : [];
    const lacking = title === "Open" && bug.patch ? ` This set lacks the patch ${bug.patch}.` : "";
    const summary = bug.summary.split("`").map((text, n) => (n % 2 ? element("code", {}, text) : text));
    return element("li", {}, element("code", {}, bug.function), " ", ...summary, lacking, ...link);
  };
  const list = element("ul", { className: "bugs" }, ...bugs.map(row));
  return bugs.length && element("details", {}, element("summary", {}, `${title} (${bugs.length})`), list);
}

function knownBugs({ measured, fixed, open }) {
  const counts = `${fixed.length} fixed, ${open.length} open. There may be others.`;
  const guess = fixed.length + open.length ? ` Going by the releases near it: ${counts}` : "";
  return [
    caveat("Known bugs: ", measured ? counts : `not measured on this release.${guess}`),
    bugList("Fixed", fixed),
    bugList("Open", open),
  ];
}

function describe(record) {
  const first = record.checks.filter((c) => KERNELS.includes(c.name) || c.status === "failed");
  const rest = record.checks.filter((c) => !first.includes(c));
  const isListed = (patch) => record.known_bugs?.open.some((bug) => bug.patch === patch.name);
  const wheel = (f) => [
    f.name,
    element("code", {}, f.version),
    [patchesOf(f, record.known_bugs), f.third_party && `a third party's binary, from ${f.third_party}`]
      .filter(Boolean).join("; ") || "no patches",
  ];
  return [
    record.yanked !== null && element("p", {}, `Yanked: ${record.yanked}`),
    ...(record.known_bugs ? knownBugs(record.known_bugs) : []),
    ...(record.skipped_patches ?? []).filter((patch) => !isListed(patch)).map((patch) => (
      caveat(`The patch ${patch.name} was skipped, so this bug stays: `, patch.bug))),
    ...(record.known_issues ?? []).map((issue) => (
      caveat("Known issue: ", issue.summary + (issue.cases.length ? ` Not tested: ${issue.cases.join(", ")}.` : "")
        + (issue.link ? ` See ${issue.link}` : "")))),
    ...record.notes.map(quiet),
    record.files.length && table(["Wheel", "Version", "Patches"], record.files.map(wheel)),
    first.length && checksTable(first),
    rest.length && element("details", {}, element("summary", {}, `Other checks (${rest.length})`), checksTable(rest)),
  ].filter(Boolean);
}

function drawDetails(set, parts) {
  const heading = [element("h2", {}, `${set.release} for ${set.platform}, Python ${set.python} `, chip(set.state))];
  if (set.state === "passed") {
    heading.push(element("p", {}, element("strong", {}, `Evidence: ${set.evidence}. `), EVIDENCE[set.evidence] ?? ""));
  }
  const link = element("p", {}, element("a", { href: `${root}records/${set.name}.json` }, "The full record"));
  byId("details").replaceChildren(...heading, ...(parts ? [...parts, link] : []));
}

async function recordOf(set) {
  if (!records.has(set.name)) await load(`records/${set.name}.js`);
  return records.get(set.name);
}

/** A record's script calls this. */
function addRecord(record, lines) {
  const name = `${record.platform}/${record.release}-cp${record.python.replace(".", "")}-${record.build}`;
  records.set(name, record);
  installLines.set(name, lines);
}

async function showDetails(set) {
  drawDetails(set);
  const record = await recordOf(set);
  const missing = quiet("This set's record could not be loaded. Check that the whole site was copied.");
  if (set !== current) return;
  showSteps();
  drawDetails(set, record ? describe(record) : [missing]);
}

// Choosing.

function fill(id, options, chosen) {
  byId(id).replaceChildren(...options.map(([value, text]) => new Option(text, value, false, value === chosen)));
}

function releaseLabel(set, siblings) {
  const rebuilt = siblings.find((s) => s.release === set.release && s.state === "passed") !== set;
  const note = set.state !== "passed" ? set.state : rebuilt ? `earlier build ${set.name.split("-").pop()}` : "";
  return set.release + (note && ` (${note})`);
}

function show(set) {
  if (set === current) return;
  current = set;
  const same = sets.filter((s) => s.platform === set.platform);
  const siblings = same.filter((s) => s.python === set.python);
  const plain = (values) => unique(values).sort(natural).map((value) => [value, value]);
  fill("platform", plain(sets.map((s) => s.platform)), set.platform);
  fill("python", plain(same.map((s) => s.python)), set.python);
  const releasesFirst = [...siblings.filter((s) => !s.night), ...siblings.filter((s) => s.night)];
  fill("release", releasesFirst.map((s) => [s.name, releaseLabel(s, siblings)]), set.name);
  for (const link of document.querySelectorAll(".grid a")) {
    link.ariaCurrent = link.hash === `#${set.name}` ? "true" : null;
  }
  showSteps();
  showDetails(set);
  showOperations(set);
}

/** Narrow `candidates` by each wish in turn, skipping any that none of them meets. */
function best(candidates, ...wishes) {
  const all = [(s) => s.state === "passed", ...wishes, (s) => !s.night];
  return all.reduce((left, wish) => (left.some(wish) ? left.filter(wish) : left), candidates)[0];
}

function choose(set) {
  show(set);
  location.hash = set.name;
}

const named = () => sets.find((s) => `#${s.name}` === location.hash);

async function loadOlderSets() {
  if (byId("older").hidden) return;
  byId("older").hidden = true;
  byId("older").hidden = await load("older-sets.js");
}

function addOlderSets(older) {
  older.forEach((set) => sets.push(set));
  const chosen = named() ?? current;
  current = undefined;
  show(chosen);
}

function drawGrid(id, members, columnOf, columns) {
  const rows = unique(members.map((s) => s.platform)).sort(natural).map((platform) => [
    element("th", { scope: "row" }, platform),
    ...columns.map((column) => {
      const here = members.filter((s) => s.platform === platform && columnOf(s) === column);
      const links = unique(here.map((s) => s.python)).sort(natural).map((python) => {
        const set = here.find((s) => s.python === python);
        const verdict = set.state === "passed" ? `passed, ${set.evidence}` : set.state;
        const title = `${set.release} on Python ${python}: ${verdict}`;
        const ran = ["hardware", "emulated"].includes(set.evidence);
        const className = `chip ${set.state}${ran ? "" : " unrun"}`;
        const properties = { className, href: `#${set.name}`, title, ariaLabel: title };
        const link = element("a", properties, `${MARKS[set.state]} ${python}`);
        link.onclick = () => byId("chosen").scrollIntoView();
        return link;
      });
      return links.length ? element("span", {}, ...links) : element("span", { className: "quiet" }, "–");
    }),
  ]);
  byId(id).append(table(["Platform", ...columns], rows, "grid"), quiet(LEGEND));
  byId(id).hidden = !members.length;
}

function start() {
  const nightlies = sets.filter((s) => s.night);
  const releases = sets.filter((s) => !s.night);
  const nights = unique(nightlies.map((s) => s.night)).sort().reverse();
  drawGrid("nightlies", nightlies, (s) => s.night, nights.slice(0, COLUMNS));
  drawGrid("releases", releases, (s) => s.release, unique(releases.map((s) => s.release)).slice(0, COLUMNS));

  const sameRelease = (s) => s.release === current.release;
  byId("platform").onchange = ({ target }) => choose(
    best(sets.filter((s) => s.platform === target.value), (s) => s.python === current.python, sameRelease),
  );
  byId("python").onchange = ({ target }) => choose(
    best(sets.filter((s) => s.platform === current.platform && s.python === target.value), sameRelease),
  );
  byId("release").onchange = ({ target }) => choose(sets.find((s) => s.name === target.value));
  byId("tools").onchange = showSteps;

  const system = /Windows/.test(navigator.userAgent) ? "win" : /Mac OS/.test(navigator.userAgent) ? "mac-arm64" : "linux";
  byId("older").hidden = !depth;
  byId("older").onclick = loadOlderSets;
  onhashchange = () => {
    if (location.hash && !named()) loadOlderSets();
    show(named() ?? best(sets, (s) => s.platform === `${system}-cpu`));
  };
  onhashchange();
  byId("chosen").hidden = false;
}

if (sets.length) start();
