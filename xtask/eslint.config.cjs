// `cargo xtask lint` installs eslint outside the checkout, where NODE_PATH leads `require`.
const { configs } = require(require.resolve("@eslint/js"));

// tsc reports undefined names, and knows which ones a browser and Node.js define.
module.exports = [configs.recommended, { rules: { "no-undef": "off", eqeqeq: "error" } }];
