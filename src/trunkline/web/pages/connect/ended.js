// Tells Trunkline's other windows how the sign-in went. A failure stays open, to be read.
const { dataset } = document.querySelector("[data-ended]");
const ok = "ok" in dataset;

// The OAuth callback works only once, so a reload goes to the connect page instead.
history.replaceState(null, "", dataset.offer);
new BroadcastChannel("trunkline-connections").postMessage({ connector: dataset.ended, ok });
if (ok && dataset.popup) close();
