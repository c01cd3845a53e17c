/** Light or dark: the system's choice, unless the user has made another. */

import { isDark, setDark } from "./colours";

const KEY = "calor-theme";
const YEAR_S = 365 * 24 * 3600;
const system = matchMedia("(prefers-color-scheme: dark)");

/** `calor view` has a new port, and so new storage, in each run, but a cookie holds for all ports. A file has no cookies. */
const isServed = location.protocol !== "file:";

function stored(): string {
  try {
    return (isServed ? new RegExp(`${KEY}=(\\w*)`).exec(document.cookie)?.[1] : localStorage.getItem(KEY)) ?? "";
  } catch {
    return "";
  }
}

function store(choice: string): void {
  try {
    if (isServed) document.cookie = `${KEY}=${choice}; path=/; max-age=${YEAR_S}; samesite=strict`;
    else localStorage.setItem(KEY, choice);
  } catch {
    // A page that is denied storage keeps the theme until it is closed.
  }
}

/** Sets the theme, and calls `changed` whenever the system's changes. */
export function followTheme(changed: () => void): void {
  const apply = (): void => {
    setDark(stored() ? stored() === "dark" : system.matches);
    changed();
  };
  system.addEventListener("change", apply);
  apply();
}

/** Going back to the system's theme follows the system again. */
export function toggleTheme(): void {
  setDark(!isDark());
  store(isDark() === system.matches ? "" : isDark() ? "dark" : "light");
}
