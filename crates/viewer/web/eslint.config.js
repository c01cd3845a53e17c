import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  { ignores: ["dist", "test-results"] },
  js.configs.recommended,
  typescript.configs.strict,
  { files: ["*.js", "*.ts", "tests/**"], languageOptions: { globals: globals.node } },
  { files: ["tools/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  {
    files: ["src/**"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      // The data is in columns of typed arrays, whose every element `noUncheckedIndexedAccess` doubts.
      "@typescript-eslint/no-non-null-assertion": "off",
      // An argument of a memo may be there only to say when it is stale.
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
    },
  },
);
