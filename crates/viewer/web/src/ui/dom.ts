/** Small helpers. Text from a profile only ever reaches the page as a text node or an attribute's value. */

type Child = Node | string | false | undefined;
type Tags = HTMLElementTagNameMap;

/** `attributes` may be just the class. */
export function make<K extends keyof Tags>(tag: K, attributes: string | Record<string, string> = {}, ...children: Child[]): Tags[K] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (value !== "") element.setAttribute(name, value);
  }
  fill(element, ...children);
  return element;
}

export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...children.filter((child) => child !== false && child !== undefined));
}

export function button(attributes: string | Record<string, string>, act: (event: MouseEvent) => void, ...children: Child[]): HTMLButtonElement {
  const element = make("button", attributes, ...children);
  element.addEventListener("click", act);
  return element;
}

export function select(label: string, choose: (value: number) => void): HTMLSelectElement {
  const element = make("select", { "aria-label": label });
  element.addEventListener("change", () => choose(Number(element.value)));
  return element;
}

export function setOptions(element: HTMLSelectElement, options: [value: number, text: string][], chosen: number): void {
  element.replaceChildren();
  for (const [value, text] of options) element.add(new Option(text, `${value}`, false, value === chosen));
}

/** Binds keys by their names, as in `Shift+ArrowLeft`. A key that is bound does nothing else. */
export function onKeys(element: HTMLElement, keys: Record<string, () => void>): void {
  element.addEventListener("keydown", (event) => {
    const act = keys[event.shiftKey && event.key.length > 1 ? `Shift+${event.key}` : event.key];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    act();
  });
}

/** A page may be denied the clipboard. */
export function copy(text: string): void {
  void navigator.clipboard?.writeText(text).catch(() => prompt("Copy this:", text));
}

export function clamp(value: number, least: number, most: number): number {
  return Math.max(least, Math.min(most, value));
}
