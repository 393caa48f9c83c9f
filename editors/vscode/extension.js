// Starts `exp lsp` for .exp files.

const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const command = workspace.getConfiguration("exp").get("path");
  client = new LanguageClient("exp", "exp", { command, args: ["lsp"] }, { documentSelector: [{ language: "exp" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
