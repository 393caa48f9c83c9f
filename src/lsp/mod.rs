//! The language server. It speaks the Language Server Protocol (LSP) on standard input and output.

mod analysis;
mod answers;
mod positions;
mod uri;

use std::collections::HashMap;
use std::path::PathBuf;

use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use lsp_types::notification::{self as notifications, Notification as _};
use lsp_types::request::{self as requests, Request as _};
use lsp_types::{
    CompletionOptions, DidChangeTextDocumentParams, InitializeResult, OneOf, PositionEncodingKind,
    PublishDiagnosticsParams, ServerCapabilities, ServerInfo, TextDocumentIdentifier, TextDocumentPositionParams,
    TextDocumentSyncKind, TextDocumentSyncOptions, VersionedTextDocumentIdentifier,
};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::workspace::Workspace;
use analysis::Analysis;

type LspError = Box<dyn std::error::Error>;

struct LanguageServer<'a> {
    workspace: &'a Workspace<'a>,
    connection: Connection,
    /// The current text of each open file.
    texts: HashMap<PathBuf, String>,
    documents: HashMap<PathBuf, VersionedTextDocumentIdentifier>,
    /// Any change clears all analyses, because one file may import another.
    analyses: HashMap<PathBuf, Analysis>,
}

/// Serves one editor. An error means that the editor left without asking for a shutdown, or broke the protocol.
pub fn serve(workspace: &Workspace) -> Result<(), LspError> {
    let (connection, threads) = Connection::stdio();
    let (id, _) = connection.initialize_start()?;
    let sync = TextDocumentSyncOptions {
        open_close: Some(true),
        change: Some(TextDocumentSyncKind::FULL),
        save: Some(true.into()),
        ..Default::default()
    };
    let completion = CompletionOptions { trigger_characters: Some(vec![".".into()]), ..Default::default() };
    let capabilities = ServerCapabilities {
        position_encoding: Some(PositionEncodingKind::UTF16),
        text_document_sync: Some(sync.into()),
        hover_provider: Some(true.into()),
        inlay_hint_provider: Some(OneOf::Left(true)),
        completion_provider: Some(completion),
        definition_provider: Some(OneOf::Left(true)),
        document_formatting_provider: Some(OneOf::Left(true)),
        ..Default::default()
    };
    let server_info = Some(ServerInfo { name: "exp".into(), version: Some(env!("CARGO_PKG_VERSION").into()) });
    connection.initialize_finish(id, serde_json::to_value(InitializeResult { capabilities, server_info })?)?;
    let (texts, documents, analyses) = Default::default();
    LanguageServer { workspace, connection, texts, documents, analyses }.run()?;
    Ok(threads.join()?)
}

impl LanguageServer<'_> {
    fn run(mut self) -> Result<(), LspError> {
        while let Ok(message) = self.connection.receiver.recv() {
            match message {
                Message::Request(request) if self.connection.handle_shutdown(&request)? => return Ok(()),
                Message::Request(request) => {
                    self.publish()?;
                    let refuse = |error: LspError| {
                        Response::new_err(request.id.clone(), ErrorCode::InvalidParams as i32, error.to_string())
                    };
                    self.connection.sender.send(self.answer(&request).unwrap_or_else(refuse).into())?;
                }
                Message::Notification(Notification { method, .. }) if method == notifications::Exit::METHOD => break,
                // The protocol has no reply to a notification, so a malformed one is dropped.
                Message::Notification(Notification { method, params }) => _ = self.update(&method, &params),
                Message::Response(_) => {}
            }
            // While someone types faster than the spec can be checked, only the latest text is checked.
            if self.connection.receiver.is_empty() {
                self.publish()?;
            }
        }
        Err("the client left without a shutdown".into())
    }

    /// Applies a notification to the open files.
    fn update(&mut self, method: &str, params: &Value) -> Result<(), LspError> {
        let document = &params["textDocument"];
        match method {
            // `DidOpenTextDocumentParams` would insist on a `languageId`, which this server does not need.
            notifications::DidOpenTextDocument::METHOD => {
                self.set_text(Deserialize::deserialize(document)?, String::deserialize(&document["text"])?);
            }
            notifications::DidChangeTextDocument::METHOD => {
                let mut params = DidChangeTextDocumentParams::deserialize(params)?;
                if let Some(latest) = params.content_changes.pop() {
                    self.set_text(params.text_document, latest.text);
                }
            }
            notifications::DidCloseTextDocument::METHOD => {
                let uri = TextDocumentIdentifier::deserialize(document)?.uri;
                self.texts.remove(&uri::to_path(&uri));
                self.documents.remove(&uri::to_path(&uri));
                self.send_diagnostics(PublishDiagnosticsParams::new(uri, Vec::new(), None))?;
            }
            notifications::DidSaveTextDocument::METHOD | notifications::DidChangeWatchedFiles::METHOD => {}
            _ => return Ok(()),
        }
        self.analyses.clear();
        Ok(())
    }

    fn set_text(&mut self, document: VersionedTextDocumentIdentifier, text: String) {
        let path = uri::to_path(&document.uri);
        self.texts.insert(path.clone(), text);
        self.documents.insert(path, document);
    }

    fn send_diagnostics(&self, params: PublishDiagnosticsParams) -> Result<(), LspError> {
        let notification = Notification::new(notifications::PublishDiagnostics::METHOD.into(), params);
        Ok(self.connection.sender.send(notification.into())?)
    }

    /// Checks the files that have not been checked since the last change, and sends their diagnostics.
    fn publish(&mut self) -> Result<(), LspError> {
        for (path, VersionedTextDocumentIdentifier { uri, version }) in &self.documents {
            if !self.analyses.contains_key(path) {
                let analysis = Analysis::new(self.workspace, &self.texts, path);
                let found = analysis.diagnostics.iter().map(|one| answers::diagnostic(&analysis, uri, one)).collect();
                self.send_diagnostics(PublishDiagnosticsParams::new(uri.clone(), found, Some(*version)))?;
                self.analyses.insert(path.clone(), analysis);
            }
        }
        Ok(())
    }

    fn analysis(&self, uri: &Url) -> Result<&Analysis, LspError> {
        Ok(self.analyses.get(&uri::to_path(uri)).ok_or("this document is not open")?)
    }

    /// Returns the document that a request is about, its analysis, and the byte offset of the cursor.
    fn cursor(&self, params: &Value) -> Result<(Url, &Analysis, usize), LspError> {
        let TextDocumentPositionParams { text_document, position } = Deserialize::deserialize(params)?;
        let analysis = self.analysis(&text_document.uri)?;
        Ok((text_document.uri, analysis, positions::offset(&analysis.source.text, position)))
    }

    /// An error means that the request's parameters are invalid.
    fn answer(&self, Request { id, method, params }: &Request) -> Result<Response, LspError> {
        let id = id.clone();
        Ok(match method.as_str() {
            requests::HoverRequest::METHOD => {
                let (_, analysis, cursor) = self.cursor(params)?;
                Response::new_ok(id, answers::hover(analysis, cursor))
            }
            requests::InlayHintRequest::METHOD => {
                let lsp_types::InlayHintParams { range, .. } = Deserialize::deserialize(params)?;
                let document = TextDocumentIdentifier::deserialize(&params["textDocument"])?;
                Response::new_ok(id, answers::inlay_hints(self.analysis(&document.uri)?, range))
            }
            requests::Completion::METHOD => {
                let (_, analysis, cursor) = self.cursor(params)?;
                Response::new_ok(id, answers::completion(analysis, cursor))
            }
            requests::GotoDefinition::METHOD => {
                let (uri, analysis, cursor) = self.cursor(params)?;
                let found = analysis.definition(cursor).and_then(|span| answers::location(analysis, &uri, &span));
                Response::new_ok(id, found)
            }
            requests::Formatting::METHOD => {
                let document = TextDocumentIdentifier::deserialize(&params["textDocument"])?;
                Response::new_ok(id, answers::formatting(self.analysis(&document.uri)?))
            }
            _ => Response::new_err(id, ErrorCode::MethodNotFound as i32, format!("exp does not answer {method}")),
        })
    }
}
