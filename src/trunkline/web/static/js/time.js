// Shows <time> elements in the person's time zone. Until they have one, the browser's is used and
// reported.
import { post } from "./post.js";

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const WEEK = 7 * 86400;
const relative = new Intl.RelativeTimeFormat("en");
const stored = document.querySelector("meta[name=time-zone]")?.content;
const browsers = new Intl.DateTimeFormat().resolvedOptions().timeZone;
const timeZone = stored && isKnown(stored) ? stored : browsers;
const day = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone });
const exact = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", timeZone });
// Swedish writes dates as ISO 8601 does.
const wallClock = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium", timeZone });

// An old browser may not know the zone's name.
function isKnown(zone) {
  try {
    return Boolean(new Intl.DateTimeFormat("en", { timeZone: zone }));
  } catch {
    return false;
  }
}

// A moment as the value of a datetime-local field.
export function toLocal(date) {
  return wallClock.format(date).replace(" ", "T");
}

// Converts a datetime-local value to an instant. The second pass corrects for daylight saving.
export function fromLocal(value) {
  const wall = Date.parse(`${value}Z`);
  const offsetAt = (moment) => Date.parse(`${toLocal(moment)}Z`) - Math.floor(moment / 1000) * 1000;
  return new Date(wall - offsetAt(wall - offsetAt(wall)));
}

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
if (stored === "" && browsers !== "UTC") {
  post("/settings/account/time-zone/learn", { time_zone: browsers }).catch(() => {}); // the next page tries again
}
