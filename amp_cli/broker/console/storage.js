// What the browser remembers for us. With site data blocked it remembers nothing, and even
// naming a storage throws.

function storage(name) {
  try {
    return window[name];
  } catch {
    return {};
  }
}

export const inBrowser = storage("localStorage");
export const inTab = storage("sessionStorage");
