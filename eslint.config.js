import js from "@eslint/js";
import globals from "globals";

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"];

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
      // These are globals of a browser, so a misspelt variable of such a name would pass unnoticed.
      "no-restricted-globals": ["error", "event", "name", "open", "close", "status", "top", "length", "screen"],
      "no-restricted-properties": [
        "error",
        ...MARKUP.map((property) => ({ property, message: "Names must stay text. Use element() of dom.js." })),
      ],
    },
  },
];
