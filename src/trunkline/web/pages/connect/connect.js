// A form marked `data-connect` signs in through a popup, or in this window if popups are blocked.
const CHANNEL = "trunkline-connections";
const POPUP = "trunkline-connect";
let waiting = null;

document.addEventListener("submit", ({ target: form }) => {
  if (!form.matches("[data-connect]")) return;
  const [width, height] = [560, 720];
  const place = `left=${screenX + (outerWidth - width) / 2},top=${screenY + (outerHeight - height) / 2}`;
  const popup = open("about:blank", POPUP, `popup,width=${width},height=${height},${place}`);
  field(form, "popup").value = popup ? "1" : "";
  if (!popup) return form.removeAttribute("target");
  // The provider's pages must not be able to steer this window.
  try { popup.opener = null; } catch { /* it is at the provider already, and was cut off before */ }
  form.target = POPUP;
  waiting = form;
});

new BroadcastChannel(CHANNEL).onmessage = ({ data }) => {
  const isOurs = waiting?.getAttribute("action") === `/connect/${data.connector}`;
  if (!data.ok || !isOurs || waiting.dataset.connect === "stay") return;
  const next = new URL(field(waiting, "next").value, location.href);
  const isHere = next.pathname + next.search === location.pathname + location.search;
  if (isHere || next.origin !== location.origin) location.reload();
  else location.assign(next);
};

function field(form, name) {
  const blank = Object.assign(document.createElement("input"), { type: "hidden", name });
  return form.elements[name] ?? form.appendChild(blank);
}
