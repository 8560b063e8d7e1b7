// Waits until the chat is linked, or the code on this page stops working.
import { poll } from "../approvals/polling.js";

const waiting = document.querySelector("[data-waiting]");
const stop = poll(waiting.dataset.waiting, 1500, (answer) => {
  const { linked, expiry } = JSON.parse(answer);
  if (linked) return location.replace("/settings/channels");
  if (expiry === Number(waiting.dataset.expiry)) return;
  stop();
  waiting.closest(".card").remove();
  document.querySelector("[data-expired]").hidden = false;
});
