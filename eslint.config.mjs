// For the scripts that run in Node. The viewer has its own checks.
import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target", "dist", "fuzz", "crates/viewer"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ["**/*.js"], languageOptions: { sourceType: "commonjs" } },
];
