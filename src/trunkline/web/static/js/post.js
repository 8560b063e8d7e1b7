// Posts from a script, with the CSRF token. A refusal is thrown with the server's own message.
export async function post(url, fields = {}) {
  const response = await fetch(url, {
    method: "POST",
    headers: {
      Accept: "application/json",
      "X-CSRF-Token": document.querySelector("meta[name=csrf-token]").content,
    },
    body: fields instanceof FormData ? fields : new URLSearchParams(fields),
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? "Trunkline did not answer. Try again.");
}
