// Updates the redirect URI in a connector's form when the form names another server.
import { post } from "../../static/js/post.js";

const DECIDING = ["url", "issuer", "resource", "authorization_endpoint", "token_endpoint"];
const box = document.querySelector("[data-redirect-uri]");
const form = box.closest("form");
const [result, uri, progress] = ["div", "pre", "[data-progress]"].map((part) => box.querySelector(part));
const typed = () => Object.fromEntries(DECIDING.map((name) => [name, form.elements[name].value.trim()]));
// A form that came back with an error holds what was typed, and not what the saved URI is for.
const isSaved = !result.hidden && !document.querySelector("[aria-invalid], [data-failure]");
let shownFor = isSaved ? JSON.stringify(typed()) : null;

function show(address, message) {
  [uri.textContent, result.hidden, progress.textContent] = [address, !address, message];
}

async function refresh() {
  const fields = typed();
  const key = JSON.stringify(fields);
  if (key === shownFor || box.closest("[hidden], details:not([open])")) return;
  shownFor = key;
  if (!fields.url) return show("", "Enter the server's address to see the redirect URI to register.");
  show("", "Asking the server where people sign in…");
  try {
    const answer = await post("/connectors/redirect-uri", { ...fields, connector: box.dataset.redirectUri, catalog: box.dataset.catalog });
    const { redirect_uri: address } = await answer.json();
    if (key === shownFor) show(address, "");
  } catch ({ message }) {
    if (key !== shownFor) return;
    show("", `The redirect URI is not known yet. ${message}`);
    shownFor = null;
  }
}

// After the listener that shows and hides the parts of the form.
form.addEventListener("change", () => setTimeout(refresh));
form.addEventListener("toggle", refresh, true);
refresh();
