// Requests. Every address is relative to the page's own, which holds the token.

/** Whether this is the page of the objects that were found by clicks, which lies within that of their images. */
export const isOfObjects = /\/objects\/\d+\/$/.test(location.pathname);

/** `status` is 0 if the server did not answer. */
export class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(address, options) {
  let response, text;
  try {
    response = await fetch(address, { priority: "high", ...options });
    text = await response.text();
  } catch {
    throw new Failure(0, "The server does not answer. Run the same “directcopy label” command again.");
  }
  if (!response.ok) throw new Failure(response.status, text);
  return JSON.parse(text);
}

export const get = (address, query = {}) => request(`${address}?${new URLSearchParams(query)}`);

export const post = (address, body = {}) =>
  request(address, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
