// Suggests a name from the server's host, until the person types their own.
import { post } from "../../static/js/post.js";

const { url, name } = document.querySelector("[name=url]").form.elements;
let suggested = "";

url.addEventListener("change", async () => {
  const answer = await post("/settings/connectors/new/name", { url: url.value }).catch(() => null);
  const suggestion = (await answer?.json())?.name;
  if (!suggestion || name.value !== suggested) return;
  name.value = suggested = suggestion;
  if (document.activeElement === name) name.select();
});
