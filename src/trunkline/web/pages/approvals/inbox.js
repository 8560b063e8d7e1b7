// Keeps the inbox current. It redraws only on a change, so that focus stays where it is.
import { enhance } from "../../static/js/enhance.js";
import { poll } from "./polling.js";

const inbox = document.getElementById("inbox");
const linksIn = (root) => [...root.querySelectorAll("a, .badge")].map((it) => it.getAttribute("href") ?? it.textContent).join();

poll("/approvals/waiting", 2000, (html) => {
  const rows = document.createRange().createContextualFragment(html);
  if (linksIn(rows) === linksIn(inbox)) return;
  inbox.replaceChildren(rows);
  enhance(inbox);
});
