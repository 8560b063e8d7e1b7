import { poll } from "../approvals/polling.js";

poll(document.querySelector("[data-waiting]").dataset.waiting, 1500, (answer) => {
  if (JSON.parse(answer).linked) location.replace("/settings/channels");
});
