// Reloads the page when a run on it starts or ends, unless a dialog is open.
const POLL_MS = 1500;

for (const { dataset } of document.querySelectorAll("[data-watch]")) {
  const polling = setInterval(async () => {
    if (document.hidden || document.querySelector("dialog[open]")) return;
    const response = await fetch(dataset.watch, { headers: { Accept: "application/json" } }).catch(() => null);
    if (!response || response.status >= 500) return;
    if (response.ok && (await response.json()).state === dataset.state) return;
    clearInterval(polling);
    location.reload();
  }, POLL_MS);
}
