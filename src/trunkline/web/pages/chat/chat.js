// Sends what the person does in the chat. What is shown comes back through the stream.
import { post, showFailure } from "../../static/js/post.js";
import { read } from "../approvals/polling.js";
import { startComposer } from "./composer.js";
import { chat, follow, returnFocus, scrollToEnd, showAbove, tell } from "./following.js";

const refusal = document.getElementById("refusal");
const form = document.getElementById("composer");

// Resolves to whether the server took it.
async function act(path, fields) {
  refusal.textContent = "";
  const isNew = !chat.dataset.id;
  try {
    const answer = await post(isNew ? "/chat" : `/chat/${chat.dataset.id}${path}`, fields);
    chat.dataset.id = (await answer.json()).id;
  } catch (error) {
    showFailure(refusal, error);
    return false;
  }
  if (!path) chat.dataset.state = "running"; // or Retry would show until the stream says so
  follow();
  if (isNew) becomeSaved();
  return true;
}

// A new chat gets its address, title and place in the list without a reload.
async function becomeSaved() {
  history.replaceState(null, "", `/chat/${chat.dataset.id}`);
  document.getElementById("welcome")?.remove();
  const answer = await fetch(location.pathname).catch(() => null);
  if (!answer?.ok) return;
  const saved = new DOMParser().parseFromString(await answer.text(), "text/html");
  document.title = saved.title;
  for (const id of ["chat-head", "history"]) document.getElementById(id).replaceWith(saved.getElementById(id));
}

async function copyAnswer(button) {
  await navigator.clipboard.writeText(document.querySelector(".is-answer:last-child").innerText);
  button.lastElementChild.textContent = "Copied";
  setTimeout(() => (button.lastElementChild.textContent = "Copy"), 1500);
}

async function showEarlier(button) {
  const before = button.dataset.earlier;
  const html = await read(`/chat/${chat.dataset.id}/earlier?before=${before}`);
  if (!html) refusal.textContent = "The earlier messages could not be loaded. Reload the page.";
  else if (before === button.dataset.earlier) button.dataset.earlier -= showAbove(html);
  if (button.dataset.earlier > 0) return;
  button.parentElement.remove();
  returnFocus();
}

chat.addEventListener("click", async (event) => {
  const { target } = event;
  // Between the clicks of a double click, Stop or the next card's Approve can come under the pointer.
  if (event.detail > 1 && target.closest("button")) return event.preventDefault();
  const action = target.closest("[data-act]")?.dataset.act;
  if (action && (await act(`/${action}`, form ? mode() : []))) returnFocus();
  if (target.closest("[data-earlier]")) showEarlier(target.closest("button"));
  if (target.closest("#copy-answer")) copyAnswer(target.closest("button"));
});

chat.addEventListener(
  "toggle",
  async ({ target }) => {
    const result = target.matches("[data-result][open]") && target.querySelector(".result:empty");
    if (!result) return;
    const html = await read(target.dataset.result);
    if (html) result.innerHTML = html;
    else refusal.textContent = "The result could not be loaded. Reload the page.";
  },
  true,
);

document.addEventListener("keydown", (event) => {
  const isTaken = event.defaultPrevented || document.querySelector("dialog[open], :popover-open");
  if (event.key === "Escape" && !isTaken && chat.dataset.state === "running") act("/stop");
});

// The fields of a turn under way are disabled, and FormData would leave them out.
function mode() {
  const { workspace, read_only } = form.elements;
  return [["workspace", workspace?.value ?? ""], ...(read_only.checked ? [["read_only", "on"]] : [])];
}

if (form) {
  startComposer(form, (fields) => {
    scrollToEnd();
    const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
    if (chat.dataset.state !== "running") return act("", [...fields, ...mode(), ["time_zone", timeZone]]);
    tell("busy", true);
    return false;
  });
  document.getElementById("mode").addEventListener("change", () => chat.dataset.id && act("/mode", mode()));
}
document.getElementById("copy-answer").hidden = !navigator.clipboard;
