// Shows the next runs as the schedule is typed.
import { post } from "../../static/js/post.js";

const TYPING_MS = 250;
const form = document.querySelector("[data-task-form]");
const schedule = form.querySelector("[data-schedule]");
const preview = form.querySelector("[data-next-runs]");
let latest = 0;
let timer;

async function showNextRuns() {
  const asked = ++latest;
  const fields = Object.fromEntries([...schedule.elements].map(({ name, value }) => [name, value]));
  try {
    const html = await (await post("/tasks/next-runs", fields)).text();
    if (asked === latest) preview.innerHTML = html;
  } catch ({ message }) {
    const note = Object.assign(document.createElement("p"), { className: "hint", textContent: message });
    if (asked === latest) preview.replaceChildren(note);
  }
}

// It is empty only while the person has no time zone yet.
form.elements.time_zone.value ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
schedule.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(showNextRuns, TYPING_MS);
});
showNextRuns();
