// Shows <time> elements in the browser's own zone.
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const WEEK = 7 * 86400;
const relative = new Intl.RelativeTimeFormat("en");
const day = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const exact = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function fromNow(date) {
  const seconds = (date - Date.now()) / 1000;
  if (Math.abs(seconds) > WEEK) return day.format(date);
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (unit) return relative.format(Math.round(seconds / size), unit);
  return seconds > 5 ? "in under a minute" : "just now";
}

export function showTimes(root) {
  for (const element of root.querySelectorAll("time[data-time]")) {
    const date = new Date(element.dateTime);
    element.title = exact.format(date);
    element.textContent = element.dataset.time === "exact" ? element.title : fromNow(date);
  }
}

setInterval(() => showTimes(document), 30_000);
