//! Drives `exp lsp` over its standard input and output, as an editor does.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::{Project, column};

const SPEC: &str = "use std.datasets.mnist
use std.models.resnet

## Größer geht immer 😀.
model net(width = 8, act = relu) {
  conv(width, 5) -> act -> max_pool(2)
  flatten -> dense(classes) as head
}

experiment tune {
  data = mnist
  model = net(width = w)
  epochs = 2
  grid { w = [4, 6] }
}
experiment deep extends tune { model = resnet(w * 3 + 2) }
";

struct Client {
    project: Project,
    server: Child,
    replies: BufReader<ChildStdout>,
    text: String,
    version: u64,
}

impl Client {
    /// With `text` open as a file that is not saved, and whose name needs escapes.
    fn open(text: &str) -> Self {
        let project = Project::new();
        let mut server = project.command("lsp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(server.stdout.take().unwrap());
        let mut client = Self { project, server, replies, text: text.into(), version: 1 };
        let capabilities = &client.request("initialize", json!({ "capabilities": {} }))["result"]["capabilities"];
        assert!(capabilities["hoverProvider"] == true && capabilities["documentFormattingProvider"] == true);
        client.notify("initialized", json!({}));
        client.notify(
            "textDocument/didOpen",
            json!({ "textDocument": { "uri": client.uri(), "version": 1, "text": text } }),
        );
        client
    }

    fn uri(&self) -> String {
        format!("file://{}", self.project.path("my%20sp%C3%A9c.exp").display())
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let body = message.to_string();
        write!(self.server.stdin.as_ref().unwrap(), "Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    }

    fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({ "method": method, "params": params }));
    }

    fn receive(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let mut header = String::new();
            while !header.ends_with("\r\n\r\n") {
                assert_ne!(self.replies.read_line(&mut header).unwrap(), 0, "the server has gone");
            }
            let mut body = vec![0; header.trim().strip_prefix("Content-Length: ").unwrap().parse().unwrap()];
            self.replies.read_exact(&mut body).unwrap();
            let message = serde_json::from_slice(&body).unwrap();
            if wanted(&message) {
                return message;
            }
        }
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({ "id": 7, "method": method, "params": params }));
        self.receive(|message| message["id"] == 7)
    }

    fn change(&mut self, text: &str) {
        (self.text, self.version) = (text.into(), self.version + 1);
        let document = json!({ "uri": self.uri(), "version": self.version });
        self.notify(
            "textDocument/didChange",
            json!({ "textDocument": document, "contentChanges": [{ "text": text }] }),
        );
    }

    fn diagnostics(&mut self) -> Value {
        let (uri, version) = (self.uri(), self.version);
        self.receive(|message| message["params"]["uri"] == uri && message["params"]["version"] == version)["params"]["diagnostics"].take()
    }

    /// The cursor is at the `|` in `context`, which is a piece of the text.
    fn ask(&mut self, what: &str, context: &str) -> Value {
        let before = &self.text[..self.text.find(&context.replace('|', "")).unwrap() + context.find('|').unwrap()];
        let (line, character) =
            (before.matches('\n').count(), before.rsplit('\n').next().unwrap().encode_utf16().count());
        let params =
            json!({ "textDocument": { "uri": self.uri() }, "position": { "line": line, "character": character } });
        self.request(&format!("textDocument/{what}"), params)["result"].take()
    }

    fn hover(&mut self, context: &str) -> String {
        self.ask("hover", context)["contents"]["value"]
            .as_str()
            .unwrap_or_else(|| panic!("nothing at {context}"))
            .into()
    }

    /// What is offered once `old` has become `new`, which has the cursor.
    fn offers(&mut self, old: &str, new: &str) -> Vec<Value> {
        self.change(&SPEC.replace(old, &new.replace('|', "")));
        column(&self.ask("completion", new), "/insertText")
    }

    fn close(mut self) {
        assert_eq!(self.request("shutdown", Value::Null)["result"], Value::Null);
        self.notify("exit", Value::Null);
        assert_eq!(self.server.wait().unwrap().code(), Some(0));
    }
}

fn range(line: u64, from: u64, to: u64) -> Value {
    json!({ "start": { "line": line, "character": from }, "end": { "line": line, "character": to } })
}

#[test]
fn an_error_after_non_ascii_text_is_placed_in_utf16_and_goes_when_it_is_mended() {
    let mut client = Client::open("# größe\r\nlet _a = [\"é😀漢\", rleu]\r\n");
    let found = client.diagnostics();
    assert_eq!(
        (&found[0]["range"], &found[0]["code"], &found[0]["severity"]),
        (&range(1, 18, 22), &json!("exp::name::unknown"), &json!(1))
    );
    assert!(found[0]["message"].as_str().unwrap().ends_with("help: did you mean `relu`?"));
    client.change("let _a = [\"é😀漢\", relu]");
    assert_eq!(client.diagnostics(), json!([]));
    assert_eq!(client.ask("hover", "\", |relu")["range"], range(0, 18, 22));
    client.change(&SPEC.replace("max_pool(2)", "max_pool(40)"));
    assert_eq!(column(&client.diagnostics(), "/code"), ["exp::shape::kernel"]);
    // The layers before the error still have their shapes.
    assert!(client.hover("co|nv").starts_with("`[1, 28, 28]` → `[4, 24, 24]`"));
    client.close();
}

#[test]
fn hover_gives_documentation_and_the_shapes_of_each_trial() {
    let mut client = Client::open(SPEC);
    let pool = client.hover("max_|pool");
    assert!(
        pool.starts_with("`[4, 24, 24]` → `[4, 12, 12]`  \n`[6, 24, 24]` → `[6, 12, 12]`\n")
            && pool.contains("`nn.MaxPool2d`"),
        "{pool}"
    );
    let expected = [
        ("= n|et(", "`[1, 28, 28]` → `[10]`\n\n```exp\nmodel net(width = 8, act = relu)\n```\nGrößer geht immer 😀."),
        ("-> a|ct", "`[6, 24, 24]` → `[6, 24, 24]`\n\n```exp\nact = relu\n```"),
        ("de|nse", "`[864]` → `[10]`"),
        ("= res|net", "He and others"),
        ("ep|ochs", "Passes over the training split"),
        ("= mn|ist", "Handwritten digits"),
    ];
    for (context, part) in expected {
        let text = client.hover(context);
        assert!(text.contains(part), "{context}: {text}");
    }
    assert_eq!(client.ask("hover", "Grö|ßer"), Value::Null);
    client.close();
}

#[test]
fn each_tensor_has_a_hint_with_the_shapes_of_all_trials() {
    let mut client = Client::open(
        "dataset d { train = noise([5], 2, 40) }\nlayer wide(x, n) {\n  let h = dense(x, n)\n  h * h\n}
        experiment e { data = d, model = wide(n) -> dense(classes), grid { n = [3, 4] } }",
    );
    let all = json!({ "start": { "line": 0, "character": 0 }, "end": { "line": 9, "character": 0 } });
    let hints =
        client.request("textDocument/inlayHint", json!({ "textDocument": { "uri": client.uri() }, "range": all }));
    assert_eq!(column(&hints["result"], "/position"), [json!({ "line": 2, "character": 7 })]);
    assert_eq!(column(&hints["result"], "/label"), [": [3] | [4]"]);
    assert!(client.hover("= wi|de").contains("layer wide(x, n)"));
    client.close();
}

#[test]
fn completion_follows_the_place_of_the_cursor_in_a_broken_file() {
    let mut client = Client::open(SPEC);
    let cases: [(_, _, &[_], &[_]); 9] = [
        ("epochs = 2", "opt|", &["optimizer = ", "grid"], &["relu", "train = "]),
        ("max_pool(2)", "max_pool(2, |", &["stride = ", "width", "act", "classes"], &["w", "epochs = ", "net"]),
        ("net(width = w)", "net(a|)", &["act = ", "w", "tanh", "net"], &["width"]),
        ("data = mnist", "data = mnist(|)", &["val = ", "limit = "], &["epochs = "]),
        ("resnet(w * 3 + 2)", "resnet(|)", &["depth = "], &[]),
        ("use std.models.resnet", "use std.|", &["models", "datasets"], &["resnet"]),
        ("use std.models.resnet", "use std.models.{vit, r|", &["resnet"], &["mnist", "relu"]),
        ("experiment deep", "exper|\nexperiment deep", &["experiment"], &["relu"]),
        ("immer", "imm|er", &[], &["relu", "model"]),
    ];
    for (old, new, present, absent) in cases {
        let offers = client.offers(old, new);
        let has = |text: &&str| offers.contains(&json!(text));
        assert!(present.iter().all(has) && !absent.iter().any(has), "{new}: {offers:?}");
    }
    assert!(client.offers("epochs = 2", "optimizer = |")[..4].contains(&json!("sgd")));
    client.change(SPEC);
    let items = client.ask("completion", "model = |resnet");
    let import = |name: &str| {
        items.as_array().unwrap().iter().find(|item| item["label"] == name).unwrap()["additionalTextEdits"].clone()
    };
    assert_eq!((import("resnet"), &import("vit")[0]["newText"]), (json!([]), &json!("use std.models.vit\n")));
    client.close();
}

#[test]
fn a_definition_is_found_here_in_another_file_and_in_the_library() {
    let mut client = Client::open(SPEC);
    let places = [
        ("= n|et(", range(4, 6, 9)),
        ("conv(wi|dth", range(4, 10, 15)),
        ("net(wi|dth = w", range(4, 10, 15)),
        ("= |w)", range(13, 9, 10)),
        ("extends t|une", range(9, 11, 15)),
    ];
    for (context, range) in places {
        assert_eq!(client.ask("definition", context), json!({ "uri": client.uri(), "range": range }), "{context}");
    }
    assert_eq!(client.ask("definition", "co|nv"), Value::Null);

    let library = client.ask("definition", "= res|net");
    let text = fs::read_to_string(library["uri"].as_str().unwrap().strip_prefix("file://").unwrap()).unwrap();
    assert!(
        text.lines()
            .nth(library["range"]["start"]["line"].as_u64().unwrap() as usize)
            .unwrap()
            .starts_with("model resnet(")
    );

    client.project.write("parts.exp", "let depth = 3\nlet width = dpth");
    client.change("use \"parts.exp\".{depth as d}\nlet _twice = 2 * d");
    let found = client.diagnostics();
    assert!(
        found[0]["range"] == range(0, 4, 15) && found[0]["message"].as_str().unwrap().contains("parts.exp:2:13"),
        "{found}"
    );
    let other = client.ask("definition", "* |d");
    assert!(other["uri"].as_str().unwrap().ends_with("/parts.exp") && other["range"] == range(0, 4, 9), "{other}");
    // What is open counts, and not what is saved.
    client.notify(
        "textDocument/didOpen",
        json!({ "textDocument": { "uri": other["uri"], "version": 1, "text": "let depth = 3" } }),
    );
    assert_eq!(client.diagnostics(), json!([]));
    client.close();
}

#[test]
fn formatting_replaces_the_text_unless_it_has_a_syntax_error() {
    let mut client = Client::open("let  _a=\"😀\"  #é");
    assert_eq!(
        client.ask("formatting", "|let"),
        json!([{ "range": range(0, 0, 16), "newText": "let _a = \"😀\"  #é\n" }])
    );
    client.change("let a = (");
    assert_eq!(client.ask("formatting", "|let"), Value::Null);
    assert_eq!(client.request("textDocument/rename", json!({}))["error"]["code"], -32601);
    assert_eq!(client.request("textDocument/hover", json!({}))["error"]["code"], -32602);
    let negative = json!({ "textDocument": { "uri": client.uri() }, "position": { "line": -1, "character": 0 } });
    for params in [negative, json!({ "textDocument": { "uri": "no uri" } }), json!([1]), Value::Null] {
        client.notify("textDocument/didChange", params.clone());
        assert_eq!(client.request("textDocument/completion", params)["error"]["code"], -32602);
    }
    client.close();
}

#[test]
fn every_question_is_answered_at_every_stage_of_typing_and_nothing_is_downloaded() {
    let mut client = Client::open("");
    for (end, _) in SPEC.char_indices() {
        client.change(&SPEC[..end]);
        for what in ["hover", "completion", "definition"] {
            let params = json!({ "textDocument": { "uri": client.uri() }, "position": { "line": 99, "character": 0 } });
            assert!(client.request(&format!("textDocument/{what}"), params).get("error").is_none());
        }
    }
    let remote = format!("let f = download(\"http://\", \"md5:{:032}\")\ndataset d {{ train = idx(f, f) }}", 0);
    client.change(&format!("{remote}\nexperiment e {{ data = d, model = dense(classes) }}"));
    assert_eq!(column(&client.diagnostics(), "/severity"), [3]);
    client.close();
}
