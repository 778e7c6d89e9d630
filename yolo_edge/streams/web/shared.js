// What the page's scripts share.
export const one = (selector, within = document) => within.querySelector(selector);
export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

// A fetch that carries the token. `options` are those of fetch.
export function get(path, options = {}) {
  // A header holds bytes, so the token goes as UTF-8.
  const token = String.fromCharCode(...new TextEncoder().encode(sessionStorage.token ?? ""));
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  return fetch(path, { signal: AbortSignal.timeout(5000), ...options, headers });
}

// Keeps an image up to date, one picture at a time: a slow link gets fewer pictures, never older ones.
export async function watch(image, path, isWanted, onPicture) {
  for (let shown = "", misses = 0; isWanted(); await pause(40)) {
    // An open dialog covers the rest of the page.
    if (document.hidden || one("dialog[open]")?.contains(image) === false) continue;
    try {
      const reply = await get(`${path}&after=${shown}`);
      if (reply.status !== 200) {
        await pause(++misses < 20 ? 20 : 500);
        continue;
      }
      const previous = image.src, picture = await reply.blob();
      if (!isWanted()) return;
      image.src = URL.createObjectURL(picture);
      await image.decode().finally(() => URL.revokeObjectURL(previous));
      image.hidden = false;
      shown = image.dataset.frame = reply.headers.get("X-Frame");
      onPicture();
      misses = 0;
    } catch {
      await pause(1000);
    }
  }
}

// The news is "status" with each status, "silence" when none comes, and "locked" without the token.
const news = new EventTarget();
export const announce = (name, detail) => news.dispatchEvent(new CustomEvent(name, { detail }));
export const on = (name, listener) => news.addEventListener(name, (event) => listener(event.detail));
