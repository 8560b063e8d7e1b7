// The box to write in. Enter sends, except on a touch screen, which has no Shift+Enter.
// @ or / completes to a connector, which becomes a chip.
import { read } from "../approvals/polling.js";
import { chat, touchScreen } from "./following.js";

const MENTION = /(?<=^|\s)[@/]([\w-]*)$/;
const list = document.getElementById("completions");
const chips = document.getElementById("chips");
const box = document.querySelector("#composer [name=text]");
const unsentKey = () => `trunkline.unsent/${chat.dataset.person}/${chat.dataset.id}`;
const offered = () => [...list.children].filter((option) => !option.hidden);
const selected = () => list.querySelector("[aria-selected=true]");
const typed = () => MENTION.exec(box.value.slice(0, box.selectionStart));

function select(option) {
  for (const each of list.children) each.ariaSelected = each === option;
  list.hidden = !option;
  if (option) box.setAttribute("aria-activedescendant", option.id);
  else box.removeAttribute("aria-activedescendant");
  option?.scrollIntoView({ block: "nearest" });
}

function changed() {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
  if (box.value) sessionStorage.setItem(unsentKey(), box.value);
  else sessionStorage.removeItem(unsentKey());
}

function complete() {
  const word = typed()?.[1].toLowerCase();
  for (const option of list.children) {
    const { id, name } = option.dataset;
    option.hidden = word === undefined || !` ${id} ${name.toLowerCase()}`.includes(` ${word}`);
  }
  select(offered()[0]);
}

function addChip(option) {
  const { id, name } = option.dataset;
  box.focus();
  if ([...chips.querySelectorAll("input")].some((input) => input.value === id)) return;
  const chip = document.getElementById("chip").content.firstElementChild.cloneNode(true);
  chip.prepend(option.firstElementChild.cloneNode(true));
  chip.querySelector("input").value = id;
  chip.querySelector("input + span").textContent = name;
  chip.querySelector("button").ariaLabel = `Remove ${name}`;
  chip.querySelector("button").addEventListener("click", () => (chip.remove(), box.focus()));
  chips.append(chip);
}

// An @name stays in the sentence, of which it is a part. A /name leaves only its chip.
function pick(option) {
  const mention = typed();
  const left = mention?.[0].startsWith("@") ? `@${option.dataset.id} ` : "";
  if (mention) box.setRangeText(left, mention.index, box.selectionStart, "end");
  addChip(option);
  select();
  changed();
}

function onKey(event) {
  if (event.isComposing) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const options = offered();
  if (!list.hidden && step) select(options.at((options.indexOf(selected()) + step) % options.length));
  else if (!list.hidden && ["Enter", "Tab"].includes(event.key)) pick(selected());
  else if (!list.hidden && event.key === "Escape") select();
  else if (event.key === "Backspace" && !box.selectionEnd) chips.lastElementChild?.remove();
  else if (event.key === "Enter" && !event.shiftKey && !touchScreen.matches) box.form.requestSubmit();
  else return;
  event.preventDefault();
}

async function loadConnectors({ target }) {
  list.innerHTML = (await read(`/chat/connectors?workspace=${encodeURIComponent(target.value)}`)) || "";
  chips.replaceChildren();
}

// `send` resolves to whether the message was taken. If it was not, the text comes back.
export function startComposer(form, send) {
  let sending = false;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const text = box.value;
    if (sending || !text.trim()) return;
    const fields = [["text", text], ...new FormData(form).getAll("chip").map((id) => ["chip", id])];
    [sending, box.value] = [true, ""];
    changed();
    if (await send(fields)) chips.replaceChildren();
    else box.value = text + box.value;
    sending = false;
    changed();
  });
  box.addEventListener("keydown", onKey);
  box.addEventListener("input", () => (changed(), complete()));
  box.addEventListener("blur", () => select());
  list.addEventListener("mousedown", (event) => {
    event.preventDefault();
    const option = event.target.closest("[role=option]");
    if (option) pick(option);
  });
  document.getElementById("welcome")?.addEventListener("click", ({ target }) => {
    const option = document.getElementById(`option-${target.closest("[data-pick]")?.dataset.pick}`);
    if (option) addChip(option);
  });
  document.getElementById("suggestions")?.addEventListener("click", ({ target }) => {
    const question = target.closest("button")?.textContent.trim();
    if (question) send([["text", question]]);
  });
  form.elements.workspace?.addEventListener("change", loadConnectors);
  box.value ||= sessionStorage.getItem(unsentKey()) ?? "";
  changed();
}
