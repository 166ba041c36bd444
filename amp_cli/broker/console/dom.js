// Building the page. Strings always become text nodes: nothing in the console parses HTML.

export const $ = (id) => document.getElementById(id);

/** Make an element from "tag.class.class" and its children, leaving out the empty ones. */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

/** Replace an element's children only if they read differently, so that a selection survives. */
export function fill(element, ...children) {
  const next = el("div", ...children);
  if (next.textContent !== element.textContent) element.replaceChildren(...next.childNodes);
}

/** Run `action` on submit, one run at a time, and show what it throws inside the form. */
export function onSubmit(form, action) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    showProblem(form, "");
    try {
      await action(form.elements);
    } catch (error) {
      showProblem(form, error.message);
    } finally {
      form.ariaBusy = null;
    }
  });
}

export function showProblem(form, text) {
  form.querySelector(".problem").textContent = text;
}
