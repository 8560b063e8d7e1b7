// Tests what is in the form without leaving the page, so that a typed key stays where it is.
import { post } from "../../static/js/post.js";

const form = document.getElementById("model");
const button = document.getElementById("test");

function show(kind, text) {
  for (const notice of document.getElementById("verdict").children) {
    notice.hidden = !(kind in notice.dataset);
    notice.querySelector("p").textContent = text;
  }
}

form.addEventListener("input", ({ target }) => {
  show();
  // One provider's key must not go to the address that was left from another.
  if (target.name === "api") form.elements.address.value = "";
});
button.addEventListener("click", async () => {
  if (button.classList.contains("busy") || !form.reportValidity()) return;
  show();
  button.classList.add("busy");
  try {
    const answer = await post("/admin/model/test", new FormData(form));
    show("worked", (await answer.json()).message);
  } catch (error) {
    show("failed", error.message);
  }
  button.classList.remove("busy");
});
