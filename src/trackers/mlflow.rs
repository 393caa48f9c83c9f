//! MLflow, over its REST API. An experiment is one of MLflow's, and a trial is a run that has its id as a tag.

use std::collections::HashMap;
use std::time::SystemTime;

use base64::Engine;
use reqwest::blocking::Client;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use reqwest::{StatusCode, Url};
use serde_json::{Value, json};

use super::tracked::{TrackedTrial, Tracker};
use crate::data::http;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Status, TrialId};
use crate::spec::describe_value;

/// The server takes at most a thousand items in a request, and so many letters in a parameter or a tag.
const MOST_POINTS: usize = 800;
const MOST_LETTERS: usize = 500;

/// A connection to a tracking server.
pub struct Mlflow {
    /// It has no credentials.
    server: Url,
    client: Client,
    authorization: Option<String>,
    /// The server's id for each experiment, by its name.
    experiments: HashMap<String, Value>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}")))
}

fn pair(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": String::from_iter(value.chars().take(MOST_LETTERS)) })
}

/// MLflow allows only some characters in a key.
fn as_a_key(name: &str) -> String {
    name.replace(|letter: char| !letter.is_alphanumeric() && !"_-. /".contains(letter), "_")
}

/// Reads a number that the server may have written as a string.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

impl Mlflow {
    pub fn new(address: &str) -> Result<Self> {
        let refuse = |cause: &str| Diagnostic::error(Code::Tracker, format!("`--mlflow` {cause}"));
        let server = Url::parse(address).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut server = server.ok_or_else(|| {
            refuse("needs the address of a server, such as http://localhost:5000").help("`mlflow server` starts one")
        })?;
        let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_the_address = server.password().map(|password| basic(&decoded(server.username()), &decoded(password)));
        let of_a_user = variable("MLFLOW_TRACKING_USERNAME").zip(variable("MLFLOW_TRACKING_PASSWORD"));
        let authorization = (in_the_address.or(of_a_user.map(|(user, password)| basic(&user, &password))))
            .or(variable("MLFLOW_TRACKING_TOKEN").map(|token| format!("Bearer {token}")));
        _ = (server.set_username(""), server.set_password(None));
        let client = http::client_for(&server).map_err(|cause| refuse(&format!("cannot connect: {cause}")))?;
        Ok(Self { server, client, authorization, experiments: HashMap::new() })
    }

    /// Posts a `body`, or without one gets. It gives null for what is not there.
    fn call(&self, endpoint: &str, query: &[(&str, &str)], body: Option<Value>) -> Result<Value, String> {
        let mut url = self.server.clone();
        url.set_path(&format!("{}/api/2.0/mlflow/{endpoint}", self.server.path().trim_end_matches('/')));
        query.iter().for_each(|(key, value)| _ = url.query_pairs_mut().append_pair(key, value));
        let request = match &body {
            Some(body) => self.client.post(url).header(CONTENT_TYPE, "application/json").body(body.to_string()),
            None => self.client.get(url),
        };
        let request = self.authorization.iter().fold(request, |request, own| request.header(AUTHORIZATION, own));
        let cause = |error: reqwest::Error| http::cause(&error.without_url());
        let response = request.send().map_err(cause)?;
        let status = response.status();
        match &serde_json::from_slice::<Value>(&response.bytes().map_err(cause)?) {
            Ok(answer) if status.is_success() => Ok(answer.clone()),
            Ok(answer) if body.is_none() && answer["error_code"] == "RESOURCE_DOES_NOT_EXIST" => Ok(Value::Null),
            _ if status == StatusCode::UNAUTHORIZED => Err(format!(
                "it has answered {status}; set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
            )),
            Ok(answer) if let Some(message) = answer["message"].as_str() => {
                Err(format!("it has answered {status}: {message}"))
            }
            _ => Err(format!("it has answered {status}, and not as MLflow does")),
        }
    }

    fn post(&self, endpoint: &str, body: Value) -> Result<Value, String> {
        self.call(endpoint, &[], Some(body))
    }

    fn experiment(&mut self, name: &str) -> Result<Value, String> {
        if !self.experiments.contains_key(name) {
            let id = match self.call("experiments/get-by-name", &[("experiment_name", name)], None)? {
                Value::Null => self.post("experiments/create", json!({ "name": name }))?["experiment_id"].take(),
                mut found => found["experiment"]["experiment_id"].take(),
            };
            self.experiments.insert(name.into(), id);
        }
        Ok(self.experiments[name].clone())
    }

    /// Returns the run of a `trial` with the latest point of each of its metrics, or null.
    fn find(&self, experiment: &Value, trial: &TrialId) -> Result<Value, String> {
        let filter = format!("tags.`exp.trial` = '{trial}'");
        let found =
            self.post("runs/search", json!({ "experiment_ids": [experiment], "filter": filter, "max_results": 1 }))?;
        Ok(found["runs"][0].clone())
    }
}

impl Tracker for Mlflow {
    fn name(&self) -> String {
        format!("MLflow at {}", self.server.origin().ascii_serialization())
    }

    fn send(&mut self, trial: &TrackedTrial) -> Result<(), String> {
        let experiment = self.experiment(&trial.experiment)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let tags = Vec::from_iter(trial.facts.iter().map(|(key, value)| pair(&format!("exp.{key}"), value)));
        let mut run = self.find(&experiment, &trial.trial)?;
        if run.is_null() {
            let name = String::from_iter(trial.name.chars().take(MOST_LETTERS / 2));
            let new = json!({ "experiment_id": experiment, "run_name": name, "start_time": now, "tags": tags });
            run = self.post("runs/create", new)?["run"].take();
        }
        let known = |kind: &str, key: &str| run["data"][kind].as_array()?.iter().find(|own| own["key"] == key);
        let point = |key: &str, step: usize, value: Option<f64>| json!({ "key": key, "value": value.map_or(json!("NaN"), Value::from), "step": step, "timestamp": now });
        // MLflow's tables show a metric's last point, which need not be the result's. So curves have keys of their own.
        let mut points = Vec::new();
        for (epoch, (key, &value)) in
            trial.history.iter().flat_map(|epoch| epoch.metrics.iter().map(move |own| (epoch, own)))
        {
            let key = as_a_key(&format!("curve/{key}"));
            if known("metrics", &key).is_none_or(|last| number(&last["step"]).unwrap_or(0.0) < epoch.step as f64) {
                points.push(point(&key, epoch.step, value));
            }
        }
        for (key, &value) in &trial.metrics {
            let had = known("metrics", &as_a_key(key)).map(|own| number(&own["value"]).filter(|own| own.is_finite()));
            points.extend((had != Some(value)).then(|| point(&as_a_key(key), trial.kept_step, value)));
        }

        let id = &run["info"]["run_id"];
        let new_axes = trial.axes.iter().filter(|(name, _)| known("params", &as_a_key(name)).is_none());
        let params = Vec::from_iter(new_axes.map(|(name, value)| pair(&as_a_key(name), &describe_value(value))));
        self.post("runs/log-batch", json!({ "run_id": id, "params": params, "tags": tags }))?;
        for some in points.chunks(MOST_POINTS) {
            self.post("runs/log-batch", json!({ "run_id": id, "metrics": some }))?;
        }
        let status = match trial.status {
            Status::Running => "RUNNING",
            Status::Done | Status::Stopped => "FINISHED",
            Status::Diverged | Status::Failed => "FAILED",
            Status::Interrupted => "KILLED",
        };
        if run["info"]["status"] != status {
            let end = (trial.status != Status::Running).then_some(now);
            self.post("runs/update", json!({ "run_id": id, "status": status, "end_time": end }))?;
        }
        for rung in &trial.replaces {
            if let Some(id) = self.find(&experiment, rung)?["info"].get("run_id") {
                self.post("runs/delete", json!({ "run_id": id }))?;
            }
        }
        Ok(())
    }

    fn close(&mut self) -> Result<(), String> {
        Ok(())
    }
}
