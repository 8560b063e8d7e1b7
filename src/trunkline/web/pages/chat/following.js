// Keeps the conversation on the page current, from a cursor, across restarts and nodes.
import { enhance } from "../../static/js/enhance.js";

export const chat = document.getElementById("chat");
export const touchScreen = matchMedia("(pointer: coarse)");
const [scroller, items, draft] = ["scroller", "items", "draft"].map((id) => document.getElementById(id));
const SILENT_MS = 20_000;
const STALLED_MS = 40_000; // the server ends every stream well before this
let source;
let silence;
let lastFrame;
let comingBack;
let pinned = true;
let lastTop = 0;

export function follow() {
  source?.close();
  clearTimeout(comingBack);
  // A browser allows few connections to one host, so a hidden tab closes its stream.
  if (!chat.dataset.id || document.hidden) return;
  const opened = (source = new EventSource(`/chat/${chat.dataset.id}/events?cursor=${chat.dataset.cursor}`));
  let heard = false;
  // A connection that is cut without a word raises no error.
  comingBack = setTimeout(() => (tell("offline", true), follow()), STALLED_MS);
  opened.onmessage = ({ data }) => {
    heard = true;
    tell("offline", false);
    show(JSON.parse(data));
    if (chat.dataset.state !== "idle") return;
    opened.close();
    clearTimeout(comingBack);
  };
  opened.onerror = async () => {
    const wasRefused = opened.readyState === EventSource.CLOSED;
    opened.close();
    if (!heard) tell("offline", true);
    clearTimeout(comingBack);
    comingBack = setTimeout(follow, heard ? 100 : 1000);
    const page = wasRefused && (await fetch(location.pathname).catch(() => null));
    if (page?.redirected || page?.status === 404) location.reload(); // signed out, or deleted
  };
}

// Shows or hides one of the notes above the message box.
export function tell(note, applies) {
  document.querySelector(`#notes [data-note=${note}]`).hidden = !applies;
}

// A new stream repeats the last frame, which is no sign of life. A tool call has its own spinner.
function watchForSilence({ state, cursor, draft }) {
  const frame = `${state} ${cursor} ${draft.length}`;
  if (frame === lastFrame) return;
  lastFrame = frame;
  clearTimeout(silence);
  tell("silent", false);
  if (state !== "running") tell("busy", false);
  else silence = setTimeout(() => tell("silent", !items.querySelector(".spinner")), SILENT_MS);
}

export function scrollToEnd() {
  pinned = true;
  scroller.scrollTop = scroller.scrollHeight;
}

// Returns how many items were added, and keeps the scroll position.
export function showAbove(html) {
  const [count, fromEnd] = [items.children.length, scroller.scrollHeight - scroller.scrollTop];
  items.insertAdjacentHTML("afterbegin", html);
  scroller.scrollTop = scroller.scrollHeight - fromEnd;
  return items.children.length - count;
}

// On a touch screen, focus in the message box would raise the keyboard over the answer.
export function returnFocus() {
  const box = !touchScreen.matches && chat.querySelector("[name=text]");
  (box || scroller).focus({ preventScroll: true });
}

function show(frame) {
  const hadFocus = items.contains(document.activeElement);
  const template = Object.assign(document.createElement("template"), { innerHTML: frame.html ?? "" });
  for (const id of frame.gone ?? []) document.getElementById(id)?.remove();
  for (const item of [...template.content.children]) {
    const old = document.getElementById(item.id);
    if (old) old.replaceWith(item);
    else items.append(item);
    for (const field of item.querySelectorAll("[name=_page]")) field.value = location.pathname;
    enhance(item);
  }
  draft.innerHTML = frame.draft;
  Object.assign(chat.dataset, { state: frame.state, cursor: frame.cursor });
  lockMode();
  watchForSilence(frame);
  if (hadFocus && !items.contains(document.activeElement)) returnFocus();
}

function lockMode() {
  for (const field of chat.querySelectorAll("#mode [name]")) field.disabled = chat.dataset.state !== "idle";
}

// The view follows new text until the person scrolls up or opens a result.
scroller.addEventListener("scroll", () => {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  pinned = atEnd || (pinned && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
});
items.addEventListener("click", ({ target }) => (pinned &&= !target.closest("summary")));
const sizes = new ResizeObserver(() => pinned && scrollToEnd());
for (const element of [scroller, items.parentElement]) sizes.observe(element);

document.addEventListener("visibilitychange", follow);
chat.addEventListener("approval-state", ({ detail }) => detail.state !== "pending" && follow());
lockMode();
if (chat.dataset.state !== "idle") follow();
