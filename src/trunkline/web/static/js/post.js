// Posts from a script, with the CSRF token. A refusal is thrown with the server's own message.
class Outage extends Error {}

export async function post(url, fields = {}) {
  const response = await fetch(url, {
    method: "POST",
    headers: {
      Accept: "application/json",
      "X-CSRF-Token": document.querySelector("meta[name=csrf-token]").content,
    },
    body: fields instanceof FormData ? fields : new URLSearchParams(fields),
  }).catch(() => null);
  if (!response) throw new Outage("Trunkline cannot be reached. Check your connection, and try again.");
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new (response.status > 500 ? Outage : Error)(error ?? "Trunkline did not answer. Try again.");
}

// Shows why a post failed. If it was an outage, the words go once a poll gets through again.
export function showFailure(element, error) {
  Object.assign(element, { textContent: error.message, hidden: false });
  if (!(error instanceof Outage)) return;
  const clear = () => element.textContent === error.message && element.replaceChildren();
  document.addEventListener("server-reached", clear, { once: true });
}
