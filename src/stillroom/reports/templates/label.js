// The server holds all that matters. This script shows its state, and changes it one request at a time.
const MOST_KEYS = 9;
const POLL_MILLISECONDS = 1000;
const part = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");

let state = null;
let view = null;  // It is "certify", "improve" or "verdict". The server chooses the first.
let result = null;  // This is the verdict of this tab's last look.
let waiting = false;
let shownKey = null;
let selected = -1;
const chosen = new Set();  // These are the labels that the shown text has got so far, where it may have several.
const ownAnswers = [];

const round = () => (state && !state.retraining && view !== "verdict" ? state[view] : null);
const spelled = (label) => (Array.isArray(label) ? label.join("; ") || "no label" : label);
const typesAhead = () => state.labels.length > MOST_KEYS;

function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.append(text, ...children);
  return made;
}

function complain(message) {
  part("problem").textContent = message ?? "";
  part("problem").hidden = !message;
}

/* Give the reply if the request succeeded. After a failure the same text stays, so that its answer can be repeated. */
async function send(path, body) {
  waiting = true;
  try {
    const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    const response = await fetch(path, options);
    const reply = await response.json();
    state = reply.state ?? state;
    complain(path === "answer" && !reply.state ? `That answer was not saved. ${reply.detail}` : reply.detail);
    return response.ok ? reply : null;
  } catch {
    complain("The server did not answer. Start stillroom label again, and go on from this text. Your earlier answers are kept.");
    return null;
  } finally {
    waiting = false;
  }
}

async function refresh() {
  if (waiting) return;
  const earlier = state;
  await send("state");
  if (earlier?.retraining && state && !state.retraining) view = state.failure ? "improve" : "verdict";
  if (earlier?.retraining && state.failure) complain(state.failure);
  if (state?.model !== earlier?.model) result = null;
  render();
}

async function answer(label) {
  const row = round()?.row;
  if (waiting || !row) return;
  if (await send("answer", { key: row.key, label })) {
    ownAnswers.push({ view, key: row.key });
    part("saved").textContent = `Saved: ${label === null ? "cannot tell" : spelled(label)}.`;
  }
  render();
}

/* One label answers the text at once. One of several is only ticked, or unticked. */
function choose(name) {
  if (!state.several) return answer(name);
  if (waiting || !round()?.row) return;
  if (!chosen.delete(name)) chosen.add(name);
  part("search").value = "";
  renderChoices();
  part(typesAhead() ? "search" : "text").focus({ preventScroll: true, focusVisible: false });
}

async function undo() {
  if (waiting || !round()?.last) return;
  const own = ownAnswers.findLastIndex((each) => each.view === view);
  const key = own < 0 ? round().last : ownAnswers.splice(own, 1)[0].key;
  if (await send("undo", { key })) part("saved").textContent = "Undone.";
  render();
}

async function finish() {
  if (waiting) return;
  const testing = view === "certify";
  part("finish").textContent = "Working…";
  const reply = await send(testing ? "look" : "retrain", {});
  if (reply) ownAnswers.length = 0;
  if (reply && testing) [view, result] = ["verdict", reply.result];
  render();
}

function go(next) {
  view = next;
  shownKey = null;
  part("saved").textContent = "";
  render();
}

function render() {
  if (!state) return;
  if (!state.retraining) view ??= state.start;
  if (round() && !round().wanted) view = "verdict";
  const section = state.retraining ? "retraining" : view === "verdict" ? "verdict" : "labelling";
  const arriving = part(section).hidden;
  for (const id of ["labelling", "verdict", "retraining"]) part(id).hidden = id !== section;

  if (section === "labelling") return renderRound();
  shownKey = null;
  if (section === "verdict") renderVerdict();
  else part("log").textContent = state.retraining.join("\n");
  if (arriving) part(section).querySelector("h1").focus();
}

function renderRound() {
  const { row, done, wanted, cannot_tell: untold, last } = round();
  const testing = view === "certify";
  part("count").textContent = `${number(done)} of ${number(wanted)} labels until ${testing ? "the verdict" : "retraining"}`;
  Object.assign(part("progress"), { max: wanted, value: done });
  const aim = testing
    ? `These texts are drawn at random, to test that ${state.claims.join(", and that ")}.`
    : "These are the texts that would teach the model most.";
  const counts = testing ? "Each counts as a mistake if the model answers it." : "Those teach nothing.";
  part("aim").textContent = untold ? `${aim} You could not tell ${number(untold)}. ${counts}` : aim;

  part("asking").hidden = part("untold").hidden = !row;
  part("complete").hidden = Boolean(row);
  part("undo").disabled = !last;
  part("retrain-now").hidden = testing || !row || done === untold;
  part("complete-words").textContent = `All ${number(done)} are in.`;
  part("finish").textContent = testing ? "Test the model" : "Retrain the model";

  const key = row?.key ?? "complete";
  if (key === shownKey) return;
  shownKey = key;
  if (!row) return part("finish").focus();

  part("text").replaceChildren(...row.cells.flatMap(([column, text]) => {
    const paragraph = Object.assign(element("p", text), { dir: "auto" });
    return row.cells.length > 1 ? [element("small", column), paragraph] : [paragraph];
  }));
  part("text").dataset.key = row.key;
  part("text").scrollTop = 0;
  part("search").hidden = !typesAhead();
  part("search").value = "";
  chosen.clear();
  renderChoices();
  part(typesAhead() ? "search" : "text").focus({ preventScroll: true, focusVisible: false });
}

/* Give the labels that hold every typed word. Those whose names begin with the typing come first. */
function matches() {
  const plain = (text) => text.toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "").replace(/[\s_-]+/g, " ").trim();
  const typed = plain(part("search").value);
  const holds = (text) => typed.split(" ").every((word) => plain(text).includes(word));
  const rank = ({ name, description }) => [
    name === part("search").value, plain(name) === typed, plain(name).startsWith(typed), holds(name), holds(`${name} ${description}`),
  ].indexOf(true);
  return state.labels.filter((label) => rank(label) >= 0).sort((a, b) => rank(a) - rank(b));
}

function renderChoices() {
  const labels = matches();
  const buttons = labels.map(({ name, description }, place) => {
    const button = element("button", typesAhead() ? "" : element("kbd", place + 1), element("span", name));
    if (description) button.append(element("small", description));
    if (typesAhead()) Object.assign(button, { id: `choice-${place}`, role: "option", tabIndex: -1 });
    if (state.several) button.setAttribute(typesAhead() ? "aria-checked" : "aria-pressed", chosen.has(name));
    button.classList.toggle("chosen", chosen.has(name));
    button.onclick = () => choose(name);
    return button;
  });
  Object.assign(part("choices"), { className: typesAhead() ? "many" : "", role: typesAhead() ? "listbox" : "group" });
  part("choices").replaceChildren(...(labels.length ? buttons : [element("p", "No label matches that.")]));
  part("choices").scrollTop = 0;
  part("submit").hidden = !state.several;
  part("submit").querySelector("span").textContent = `Save: ${spelled([...chosen])}`;
  if (typesAhead()) select(part("search").value.trim() ? 0 : -1);
}

function select(place) {
  const buttons = [...part("choices").querySelectorAll("button")];
  selected = Math.min(place, buttons.length - 1);
  buttons.forEach((button, each) => button.setAttribute("aria-selected", each === selected));
  part("search").setAttribute("aria-activedescendant", buttons[selected]?.id ?? "");
  buttons[selected]?.scrollIntoView({ block: "nearest" });
}

function renderVerdict() {
  const { good, usable, verdict, errors } = result ?? state.verdict;
  const paragraphs = (sentences) => sentences.map((sentence) => element("p", sentence));
  part("usable").className = `panel ${good ? "good" : "caution"}`;
  part("usable").querySelector("h1").textContent = usable;
  part("usable").querySelector("div").replaceChildren(...paragraphs(verdict));
  part("errors").querySelector("div").replaceChildren(...paragraphs(errors));
  part("errors").querySelector("p")?.classList.add("lead");
  part("errors").hidden = !errors.length;

  const { certify, improve } = state;
  const steps = [];
  if (certify.wanted) {
    const left = certify.wanted - certify.done;
    steps.push(["certify", left ? `Label ${number(left)} random texts, to test it` : "Go on to the test"]);
  }
  if (improve.wanted) steps.push(["improve", `Improve it, from ${number(improve.wanted)} texts that teach most`]);
  if (state.must_improve) steps.reverse();

  part("next").textContent = state.certified ? "Put it to work with stillroom predict." : state.outlook;
  part("next-detail").textContent = state.certified ? state.outlook
    : certify.wanted ? "" : "To test it, give stillroom certify a random sample of new labelled rows.";
  const buttons = steps.map(([next, words], place) => Object.assign(element("button", words), {
    id: `to-${next}`, className: place || state.certified ? "" : "main", onclick: () => go(next),
  }));
  if (buttons.map((each) => each.textContent).join("") !== part("steps").textContent) part("steps").replaceChildren(...buttons);
}

document.addEventListener("keydown", (event) => {
  if (!round() || event.isComposing || event.altKey) return;
  const typing = part("search").value !== "" && event.target === part("search");
  let action = null;
  if (event.ctrlKey || event.metaKey) {
    if (event.key.toLowerCase() === "z" && !typing) action = undo;
  } else if (event.key === "?" && !typing) {
    action = () => answer(null);
  } else if (state.several && event.key === "Enter" && !typing && selected < 0 && !event.target.closest("button")) {
    action = () => answer([...chosen]);
  } else if (!typesAhead()) {
    const label = /^[1-9]$/.test(event.key) && state.labels[event.key - 1];
    if (label) action = () => choose(label.name);
  } else if (event.target === part("search") && ["ArrowDown", "ArrowUp"].includes(event.key)) {
    event.preventDefault();
    select(Math.max(selected + (event.key === "ArrowDown" ? 1 : -1), 0));
  } else if (event.target === part("search") && event.key === "Enter" && selected >= 0) {
    action = () => choose(matches()[selected].name);
  }

  // A key that is held down must neither answer texts that nobody has read, nor press the button that follows them.
  if (action || (event.repeat && event.key === "Enter")) event.preventDefault();
  if (action && !event.repeat) action();
});
part("search").addEventListener("input", renderChoices);
part("untold").onclick = () => answer(null);
part("submit").onclick = () => answer([...chosen]);
part("undo").onclick = undo;
part("finish").onclick = part("retrain-now").onclick = finish;
part("leave").onclick = () => go("verdict");
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(() => (!state || state.retraining) && refresh(), POLL_MILLISECONDS);
refresh();
