// The number beside Approvals in the sidebar.
import { poll } from "./polling.js";

const badge = document.getElementById("approvals-count");
poll("/approvals/count", 5000, (answer) => {
  const { count } = JSON.parse(answer);
  badge.textContent = count;
  badge.hidden = count === 0;
});
