import js from "@eslint/js";
import globals from "globals";

const page = "src/server/page/**";

export default [
  { ignores: ["target/", "fuzz/", ".tools/"] },
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" } },
  { ignores: [page], languageOptions: { globals: globals.node } },
  // The page's tests hand functions to the browser, and the docs have examples for one.
  { files: [page, "tests/page/**", "docs/**"], languageOptions: { globals: globals.browser } },
  {
    files: [page],
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Event text must stay text: build elements with dom.js.",
        })),
      ],
    },
  },
];
