// A browser shows notifications only after its user has allowed them, with a click.
const button = document.querySelector("[data-allow]");
const note = document.querySelector("[data-permission]");
const NOTES = {
  granted: "A notification while Trunkline is open in a tab. This browser allows them.",
  denied: "This browser blocks notifications from Trunkline. They need https, and your permission in its site settings.",
  missing: "This browser cannot show notifications. The tab's title still shows the count.",
};

function show() {
  const permission = globalThis.Notification?.permission ?? "missing";
  if (button) button.hidden = permission !== "default";
  note.textContent = NOTES[permission] ?? note.textContent;
}

button?.addEventListener("click", () => Notification.requestPermission().then(show));
show();
