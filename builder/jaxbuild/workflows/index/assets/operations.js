"use strict";

// The table of operations: what the conformance check found on each platform.

const COUNTED = {
  passed: "passed", changed: "changed by a patch", known: "failed as known issues", failed: "failed", skipped: "skipped",
};
const REACHED = {
  hardware: { verb: "match", mark: "matches", how: "run" },
  emulated: { verb: "match", mark: "matches", how: "run under an emulator" },
  elsewhere: { verb: "match", mark: "matches", how: "run on a newer machine" },
  compiled: { verb: "compile", mark: "compiles", how: "compiled, not run" },
  lowered: { verb: "lower", mark: "lowers", how: "lowered, not compiled" },
};

let operationColumns = [];

const reached = (evidence) => REACHED[evidence] ?? { verb: "pass", mark: "passes", how: evidence };
const brokenAspects = ({ aspects }) => Object.keys(aspects).filter((a) => ["known", "failed"].includes(aspects[a]));
const wasTried = ({ aspects }) => Object.keys(aspects).length > 0;

/** One set for each platform: the chosen one, or else the nearest to it that has results. */
function setsToCompare(chosen) {
  const tested = sets.filter((s) => s.conformance && (s.state !== "yanked" || s === chosen));
  return unique(tested.map((s) => s.platform)).sort(natural).map((platform) => {
    const own = tested.filter((s) => s.platform === platform);
    if (own.includes(chosen)) return chosen;
    return best(own, (s) => s.release === chosen.release, (s) => !s.night, (s) => s.conformance === "full");
  });
}

/** A chip's class and text. */
function verdictOn(operation) {
  const { passed = 0, changed = 0, known = 0, failed = 0 } = operation.cases;
  const broken = brokenAspects(operation);
  if (!broken.length) {
    if (changed) return ["changed", "≈ patched"];
    const { mark } = reached(operation.evidence);
    return [["hardware", "emulated"].includes(operation.evidence) ? "passed" : "passed unrun", `✓ ${mark}`];
  }
  if (!broken.includes("value")) return ["partly", `! ${broken.length > 1 ? "derivatives" : broken[0]}`];
  if (passed + changed) return ["partly", `! ${known + failed} of ${passed + changed + known + failed} fail`];
  return ["failed", "✗ fails"];
}

function operationCell(operation) {
  if (!operation || !wasTried(operation)) return element("td", { className: "quiet" }, operation ? "skipped" : "–");
  const [kind, text] = verdictOn(operation);
  return element("td", {}, element("span", { className: `chip ${kind}` }, text));
}

function explanation({ record, operations }, name) {
  const { cases, aspects, evidence, failures, known_issues: issues, patches } = operations[name];
  const counts = Object.keys(COUNTED).filter((key) => cases[key]).map((key) => `${cases[key]} ${COUNTED[key]}`);
  const checked = evidence ? ` Checked: ${Object.keys(aspects).join(", ")} (${reached(evidence).how}).` : "";
  const summaryOf = (issue) => record.known_issues.find((known) => known.name === issue)?.summary ?? issue;
  return element(
    "dd",
    {},
    `Cases: ${counts.join(", ")}.${checked}`,
    ...issues.map((issue) => caveat("Known issue: ", summaryOf(issue))),
    ...patches.map((patch) => element("p", {}, `The patch ${patch} changes its results on purpose.`)),
    ...failures.map((failure) => element("p", {}, element("code", {}, failure))),
  );
}

function operationDetails(name) {
  const items = operationColumns.filter(({ operations }) => operations[name])
    .flatMap((column) => [element("dt", {}, column.set.platform), explanation(column, name)]);
  const cell = element("td", { colSpan: operationColumns.length + 1 }, element("dl", {}, ...items));
  return element("tr", { className: "more" }, cell);
}

function operationRow(name) {
  const button = element("button", { type: "button", ariaExpanded: "false" }, name);
  const cells = operationColumns.map(({ operations }) => operationCell(operations[name]));
  const row = element("tr", {}, element("th", { scope: "row" }, button), ...cells);
  row.onclick = () => {
    const open = button.ariaExpanded === "true";
    button.ariaExpanded = String(!open);
    if (open) row.nextSibling.remove();
    else row.after(operationDetails(name));
  };
  return row;
}

function platformHeading({ set, level, target, operations }) {
  const tried = Object.values(operations).filter(wasTried);
  const good = tried.filter((operation) => !brokenAspects(operation).length);
  // A few operations may get less far than the rest, and their own cells say so.
  const usual = Object.keys(REACHED).find((evidence) => tried.some((o) => o.evidence === evidence));
  const { verb, how } = reached(usual);
  const fully = good.filter((operation) => operation.evidence === usual).length;
  return element(
    "th",
    { scope: "col", className: set === current ? "current" : "" },
    element("a", { href: `#${set.name}` }, set.platform),
    element("strong", {}, `${fully} of ${tried.length} ${verb}`),
    element("meter", { max: tried.length, value: fully, ariaHidden: "true" }),
    element("span", {}, `${set.release}, ${level}`),
    element("span", { title: target }, how ?? ""),
  );
}

function drawOperations() {
  const every = unique(operationColumns.flatMap(({ operations }) => Object.keys(operations))).sort(natural);
  const troubled = every.filter((name) => (
    operationColumns.some(({ operations }) => operations[name] && brokenAspects(operations[name]).length)));
  const wanted = byId("operation-name").value.trim().toLowerCase();
  const listed = byId("only-problems").checked ? troubled : unique([...troubled, ...every]);
  const names = listed.filter((name) => name.includes(wanted));
  const head = element("tr", {}, element("th", { scope: "col" }, "Operation"), ...operationColumns.map(platformHeading));
  byId("operation-table").replaceChildren(element("thead", {}, head), element("tbody", {}, ...names.map(operationRow)));
  byId("operation-count").textContent = `${names.length} of ${every.length} operations`;
}

async function showOperations(chosen) {
  const compared = setsToCompare(chosen);
  const records = await Promise.all(compared.map(recordOf));
  if (chosen !== current) return;
  operationColumns = compared
    .map((set, n) => ({ set, record: records[n], ...records[n]?.checks.find((c) => c.conformance)?.conformance }))
    .filter(({ operations }) => Object.keys(operations ?? {}).length);
  for (const { operations } of operationColumns.filter((column) => column.elsewhere)) {
    for (const operation of Object.values(operations)) operation.evidence &&= "elsewhere";
  }
  byId("operation-name").oninput = byId("only-problems").onchange = drawOperations;
  byId("operations").hidden = !operationColumns.length;
  drawOperations();
}
