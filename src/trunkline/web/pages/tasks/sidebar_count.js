// The number beside Tasks in the sidebar: those whose last run failed or needs their owner.
import { poll } from "../approvals/polling.js";

const badge = document.getElementById("tasks-count");
poll("/tasks/count", 60000, (answer) => {
  const { count } = JSON.parse(answer);
  badge.textContent = count;
  badge.hidden = count === 0;
});
