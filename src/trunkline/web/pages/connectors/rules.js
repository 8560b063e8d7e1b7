// Tries a call against the rules, and offers the arguments of the tools that a rule names.
import { post } from "../../static/js/post.js";

const HEADINGS = { run: ["It runs.", "ok"], ask: ["It asks.", "warn"], refuse: ["It is refused.", "danger"] };

const button = document.querySelector("[data-try]");
button?.addEventListener("click", async () => {
  const shown = document.querySelector("[data-decision]");
  const fields = new FormData(button.form);
  fields.delete("_shown");
  let [text, tone] = ["", "danger"];
  try {
    const { verdict, rule, why } = await (await post(button.dataset.try, fields)).json();
    [text, tone] = [`${HEADINGS[verdict][0]} ${rule} ${why}`, HEADINGS[verdict][1]];
  } catch (error) {
    text = error.message;
  }
  Object.assign(shown, { textContent: text, className: `notice tone-${tone}`, hidden: false });
});
document.querySelector("[data-only-tries]")?.addEventListener("submit", (event) => {
  event.preventDefault();
  button.click();
});

const tools = document.querySelector("[data-arguments]");
async function offerArguments() {
  const response = await fetch(`${tools.dataset.arguments}?${new URLSearchParams({ tools: tools.value })}`);
  const paths = response.ok ? await response.json() : [];
  document.getElementById("argument-paths").replaceChildren(...paths.map((path) => new Option("", path)));
  document.querySelector("[data-offered]").textContent = paths.length ? `These tools take: ${paths.join(", ")}.` : "";
}
if (tools) {
  tools.addEventListener("change", offerArguments);
  offerArguments();
}
