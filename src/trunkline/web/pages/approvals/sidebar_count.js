// Shows how many calls wait: in the sidebar, the phone's top bar and the tab's title. It reports
// the cards that the person is looking at, and raises a browser notification for the others.
import { post } from "../../static/js/post.js";
import { read } from "./polling.js";

const EVERY = 4000;
const ANNOUNCED = "trunkline.announced"; // in localStorage, so that several tabs announce once
let timer;
let notification;

function showCount(count) {
  for (const holder of document.querySelectorAll("[data-waiting-count]")) {
    (holder.querySelector(".badge") ?? holder).textContent = count;
    holder.hidden = count === 0;
  }
  document.title = (count ? `(${count}) ` : "") + document.title.replace(/^\(\d+\) /, "");
}

function inView(ids) {
  if (document.hidden || !document.hasFocus()) return [];
  if (document.getElementById("inbox")) return ids;
  const cards = [...document.querySelectorAll("approval-card")];
  return ids.filter((id) => cards.some((card) => card.getAttribute("approval") === id));
}

function announce(ids, waiting) {
  if (globalThis.Notification?.permission !== "granted") return;
  const announced = (localStorage.getItem(ANNOUNCED) ?? "").split(" ").filter((id) => waiting.includes(id));
  if (ids.every((id) => announced.includes(id))) return;
  localStorage.setItem(ANNOUNCED, [...new Set([...announced, ...ids])].join(" "));
  const one = waiting.length === 1;
  // With one tag, a later notification replaces the earlier one without a second alert.
  notification = new Notification("Trunkline", {
    body: one ? "A call waits for you." : `${waiting.length} calls wait for you.`,
    tag: "trunkline-waiting",
  });
  notification.onclick = () => open(one ? `/approvals/${waiting[0]}` : "/approvals", "trunkline-approvals");
}

// Unlike the other polls, this one goes on in a hidden tab, where it matters most.
async function refresh() {
  clearTimeout(timer);
  timer = setTimeout(refresh, EVERY);
  const answer = await read("/notices/waiting");
  if (!answer) return;
  const summary = JSON.parse(answer);
  showCount(summary.waiting.length);
  if (!summary.waiting.length) notification?.close();
  const seen = inView(summary.unseen);
  if (seen.length) post("/notices/seen", { ids: seen.join(" ") }).catch(() => {}); // the next poll tries again
  try {
    announce(summary.announce.filter((id) => !seen.includes(id)), summary.waiting);
  } catch {
    // Phones allow notifications only from a service worker, and storage may be blocked.
  }
}

addEventListener("focus", refresh);
document.addEventListener("visibilitychange", refresh);
document.addEventListener("approval-state", refresh);
refresh();
