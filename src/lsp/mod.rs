//! The Language Server Protocol on standard input and output. `editor` has the answers; this is their wire format.

mod answers;
mod positions;
mod uri;

use std::collections::HashMap;
use std::path::PathBuf;

use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use serde_json::{Value, json};

use crate::driver::Driver;
use crate::editor::Analysis;

type Failure = Box<dyn std::error::Error>;

struct Server<'a> {
    driver: &'a Driver<'a>,
    connection: Connection,
    /// The text of each open file, and what the client calls that file.
    texts: HashMap<PathBuf, String>,
    documents: HashMap<PathBuf, Value>,
    /// Emptied by any change, because one file may import another.
    analyses: HashMap<PathBuf, Analysis>,
}

/// An error means that the client left without asking for a shutdown, or broke the protocol.
pub fn serve(driver: &Driver) -> Result<(), Failure> {
    let (connection, threads) = Connection::stdio();
    let (id, _) = connection.initialize_start()?;
    let capabilities = json!({
        "positionEncoding": "utf-16",
        "textDocumentSync": { "openClose": true, "change": 1, "save": true },
        "hoverProvider": true,
        "completionProvider": { "triggerCharacters": ["."] },
        "definitionProvider": true,
        "documentFormattingProvider": true,
    });
    let about = json!({ "name": "exp", "version": env!("CARGO_PKG_VERSION") });
    connection.initialize_finish(id, json!({ "capabilities": capabilities, "serverInfo": about }))?;
    let (texts, documents, analyses) = Default::default();
    Server { driver, connection, texts, documents, analyses }.run()?;
    Ok(threads.join()?)
}

impl Server<'_> {
    fn run(mut self) -> Result<(), Failure> {
        while let Ok(message) = self.connection.receiver.recv() {
            match message {
                Message::Request(request) if self.connection.handle_shutdown(&request)? => return Ok(()),
                Message::Request(request) => {
                    self.publish()?;
                    self.connection.sender.send(self.answer(request).into())?;
                }
                Message::Notification(Notification { method, .. }) if method == "exit" => break,
                Message::Notification(Notification { method, params }) => self.take_note(&method, &params)?,
                Message::Response(_) => {}
            }
            // While someone types faster than their spec is checked, only the latest text is.
            if self.connection.receiver.is_empty() {
                self.publish()?;
            }
        }
        Err("the client left without a shutdown".into())
    }

    fn take_note(&mut self, method: &str, params: &Value) -> Result<(), Failure> {
        let document = &params["textDocument"];
        let text = match method {
            "textDocument/didOpen" => &document["text"],
            "textDocument/didChange" => params["contentChanges"]
                .as_array()
                .and_then(|all| all.last())
                .map_or(&Value::Null, |last| &last["text"]),
            "textDocument/didSave" | "textDocument/didClose" | "workspace/didChangeWatchedFiles" => &Value::Null,
            _ => return Ok(()),
        };
        self.analyses.clear();
        let Some(path) = document["uri"].as_str().map(uri::to_path) else { return Ok(()) };
        if let Some(text) = text.as_str() {
            self.texts.insert(path.clone(), text.into());
            self.documents.insert(path, json!({ "uri": document["uri"], "version": document["version"] }));
        } else if method == "textDocument/didClose" {
            self.texts.remove(&path);
            self.documents.remove(&path);
            self.send_diagnostics(json!({ "uri": document["uri"] }), Vec::new())?;
        }
        Ok(())
    }

    fn send_diagnostics(&self, mut document: Value, diagnostics: Vec<Value>) -> Result<(), Failure> {
        document["diagnostics"] = diagnostics.into();
        Ok(self.connection.sender.send(Notification::new("textDocument/publishDiagnostics".into(), document).into())?)
    }

    /// Checks the files that have not been checked since the last change.
    fn publish(&mut self) -> Result<(), Failure> {
        for (path, document) in &self.documents {
            if !self.analyses.contains_key(path) {
                let analysis = Analysis::new(self.driver, &self.texts, path);
                self.send_diagnostics(document.clone(), answers::diagnostics(&analysis, &document["uri"]))?;
                self.analyses.insert(path.clone(), analysis);
            }
        }
        Ok(())
    }

    fn answer(&self, Request { id, method, params }: Request) -> Response {
        let answer: fn(&Analysis, &Value) -> Option<Value> = match &*method {
            "textDocument/hover" => answers::hover,
            "textDocument/completion" => answers::completion,
            "textDocument/definition" => answers::definition,
            "textDocument/formatting" => answers::formatting,
            _ => {
                return Response::new_err(
                    id,
                    ErrorCode::MethodNotFound as i32,
                    format!("exp does not answer {method}"),
                );
            }
        };
        match params["textDocument"]["uri"].as_str().and_then(|uri| self.analyses.get(&uri::to_path(uri))) {
            Some(analysis) => Response::new_ok(id, answer(analysis, &params)),
            None => Response::new_err(id, ErrorCode::InvalidParams as i32, "this document is not open".into()),
        }
    }
}
