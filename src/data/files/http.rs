//! HTTP requests: proxies, redirects, credentials and retries.

use std::time::{Duration, SystemTime};

use reqwest::blocking::{Client, Response};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, LOCATION, RETRY_AFTER};
use reqwest::{Certificate, Method, NoProxy, Proxy, StatusCode, Url, redirect};

use super::local::variable;
use crate::diagnostic::address;
use crate::record::{Event, Observer};

const TIMEOUT: Duration = Duration::from_secs(30);
const MOST_REDIRECTS: usize = 10;
/// A retry waits this long, by the number of its round.
const PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(2)];
/// Retries wait these seconds where a rate limit does not say for how long. The Hub counts requests over five minutes.
const LIMITED_PAUSES: [u64; 3] = [10, 60, 240];
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const PROXY_SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

/// The kind of a failed request decides whether and when it is retried. Each text is the cause, in words.
pub enum HttpError {
    Transient(String),
    /// The transfer broke off after more had come than ever before.
    Interrupted(String),
    /// The server has had too many requests, and may have said how long to wait.
    RateLimited(Option<Duration>),
    Permanent(String),
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_builder() { malformed() } else { Self::Transient(cause(&error.without_url())) }
    }
}

/// Returns the innermost error's text, which alone says anything.
pub fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}

/// Makes an error that quotes no address, since that may have a secret.
fn malformed() -> HttpError {
    HttpError::Permanent("the address, or one that it redirects to, is malformed".into())
}

pub fn header(response: &Response, name: impl reqwest::header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// Parses the pause that a server asks for, which is a number of seconds or a date.
fn pause_until(text: &str) -> Option<Duration> {
    let until_the_date = || {
        let date = SystemTime::from(chrono::DateTime::parse_from_rfc2822(text).ok()?);
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    };
    text.parse().ok().map(Duration::from_secs).or_else(until_the_date)
}

/// Classifies a response that has not brought what was asked for.
pub fn refusal(response: &Response) -> HttpError {
    let status = response.status();
    let cause = format!("the server has answered {status}");
    // The Hub writes `RateLimit: "resolvers";r=0;t=55`.
    let until_reset = header(response, "ratelimit")
        .and_then(|limit| limit.split([';', ',']).find_map(|part| part.trim().strip_prefix("t=")));
    let asked = header(response, RETRY_AFTER).into_iter().chain(until_reset).find_map(pause_until);
    match status {
        StatusCode::TOO_MANY_REQUESTS => HttpError::RateLimited(asked),
        _ if status == StatusCode::REQUEST_TIMEOUT || status.is_server_error() => HttpError::Transient(cause),
        _ => HttpError::Permanent(cause),
    }
}

/// Finds the proxy. As for curl, the variable of the address's own scheme comes before `ALL_PROXY`.
fn proxy(url: &Url) -> Result<Option<Proxy>, HttpError> {
    let names = [url.scheme(), "all"].map(|scheme| format!("{scheme}_proxy"));
    let mut names = names.iter().flat_map(|name| [name.clone(), name.to_uppercase()]);
    let Some((value, name)) = names.find_map(|name| Some((variable(&name)?, name))) else { return Ok(None) };
    let value = value.to_string_lossy();
    let (scheme, rest) = value.trim().split_once("://").unwrap_or(("http", value.trim()));
    let scheme = if scheme == "socks" { "socks5".into() } else { scheme.to_lowercase() };
    let proxy = Proxy::all(format!("{scheme}://{rest}")).ok().filter(|_| PROXY_SCHEMES.contains(&&*scheme));
    let proxy = proxy.ok_or_else(|| {
        let forms = "http://host:3128 or socks5h://host:1080, with any password percent-encoded";
        HttpError::Permanent(format!("{name} names no proxy; write it like {forms}"))
    })?;
    Ok(Some(proxy.no_proxy(exempt_hosts(url))))
}

/// Reads `NO_PROXY`. As for Python's requests, an entry with a port counts for that port alone.
fn exempt_hosts(url: &Url) -> Option<NoProxy> {
    let list = ["no_proxy", "NO_PROXY"].into_iter().find_map(variable)?.to_string_lossy().into_owned();
    let port = format!(":{}", url.port_or_known_default().unwrap_or_default());
    let at_this_port = list.split(',').filter_map(|entry| entry.trim().strip_suffix(&port));
    let hosts = Vec::from_iter(list.split(',').chain(at_this_port.map(|host| host.trim_matches(['[', ']']))));
    NoProxy::from_string(&hosts.join(","))
}

/// Tells whether credentials for the `first` address may go to the `next`: the same server, or that over TLS.
fn is_same_server(first: &Url, next: &Url) -> bool {
    let is_secured = next.scheme() == "https" && first.port().is_none() && next.port().is_none();
    first.origin() == next.origin() || (is_secured && first.host() == next.host())
}

/// These settings apply to all requests for one file.
#[derive(Default)]
pub struct Requests {
    /// A server may be silent for so long, if that is longer than usual.
    pub timeout: Duration,
    /// This header goes to the server that is asked first, and to no other.
    pub authorization: Option<String>,
}

/// Makes a client for a server's API, with the proxies and certificates of a download. It follows no redirect.
pub fn client_for(server: &Url) -> Result<Client, String> {
    Requests::default().client(server).map_err(|error| match error {
        HttpError::Permanent(cause) | HttpError::Transient(cause) | HttpError::Interrupted(cause) => cause,
        HttpError::RateLimited(_) => unreachable!("no request has been made"),
    })
}

impl Requests {
    fn client(&self, url: &Url) -> Result<Client, HttpError> {
        #[allow(deprecated, reason = "it lacks post-quantum ciphers, but the other provider takes minutes to compile")]
        let provider = rustls::crypto::ring::default_provider();
        _ = provider.install_default();
        // The system's certificates count, or those of `SSL_CERT_FILE` alone. A bare container has none.
        let usual = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().filter(|_| variable("SSL_CERT_FILE").is_none());
        let builder = Client::builder()
            .user_agent(concat!("exp/", env!("CARGO_PKG_VERSION")))
            .tls_certs_merge(usual.filter_map(|root| Certificate::from_der(root).ok()))
            .timeout(self.timeout.max(TIMEOUT))
            .redirect(redirect::Policy::none())
            .no_proxy();
        let client = proxy(url)?.into_iter().fold(builder, |builder, proxy| builder.proxy(proxy)).build();
        client.map_err(|error| HttpError::Permanent(cause(&error)))
    }

    /// Sends a request and follows redirects, up to a response that `is_enough`.
    pub fn send(
        &self,
        method: Method,
        url: &str,
        more: Option<(HeaderName, String)>,
        is_enough: impl Fn(&Response) -> bool,
    ) -> Result<Response, HttpError> {
        let first = Url::parse(url).map_err(|_| malformed())?;
        let mut url = first.clone();
        for _ in 0..=MOST_REDIRECTS {
            let mut headers = Vec::from_iter(more.clone());
            if is_same_server(&first, &url) {
                headers.extend(self.authorization.clone().map(|own| (AUTHORIZATION, own)));
                _ = (url.set_username(first.username()), url.set_password(first.password()));
            }
            let headers = headers.into_iter().map(|(name, value)| Some((name, value.parse().ok()?)));
            let headers: HeaderMap = (headers.collect::<Option<_>>())
                .ok_or_else(|| HttpError::Permanent("the token has a character that no token has".into()))?;
            let response = self.client(&url)?.request(method.clone(), url.clone()).headers(headers).send()?;
            match header(&response, LOCATION).filter(|_| response.status().is_redirection() && !is_enough(&response)) {
                Some(next) => url = url.join(next).map_err(|_| malformed())?,
                None => return Ok(response),
            }
        }
        Err(HttpError::Permanent(format!("it redirects more than {MOST_REDIRECTS} times")))
    }
}

/// Makes an `attempt` at each of the `addresses` in turn, and goes round again after a pause. The `observer` hears of
/// each failure but the last. An error is its cause, in words.
pub fn with_retries<T>(
    addresses: &[String],
    observer: Observer,
    mut attempt: impl FnMut(&str) -> Result<T, HttpError>,
) -> Result<T, String> {
    let (mut left, mut rounds) = (Vec::from_iter(addresses), 0);
    loop {
        let (mut pauses, mut is_fruitless) = (Vec::new(), true);
        let mut round = std::mem::take(&mut left).into_iter().peekable();
        while let Some(address) = round.next() {
            let at = rounds.min(PAUSES.len() - 1);
            let (cause, pause) = match attempt(address) {
                Ok(done) => return Ok(done),
                Err(HttpError::Permanent(cause)) => (cause, None),
                Err(HttpError::Transient(cause)) => (cause, Some(PAUSES[at])),
                Err(HttpError::Interrupted(cause)) => {
                    is_fruitless = false;
                    (cause, Some(PAUSES[0]))
                }
                Err(HttpError::RateLimited(asked)) => {
                    let pause = asked.unwrap_or(Duration::from_secs(LIMITED_PAUSES[at]));
                    let cause =
                        format!("the server has had too many requests, and takes none for {} s", pause.as_secs());
                    // The seconds that a server names are rounded.
                    (cause, (pause <= LONGEST_PAUSE).then(|| pause + Duration::from_secs(1)))
                }
            };
            left.extend(pause.map(|_| address));
            pauses.extend(pause);
            match round.peek() {
                None if left.is_empty() => return Err(cause),
                None if is_fruitless && rounds == PAUSES.len() => {
                    return Err(format!("{cause}, at the last of {} attempts", PAUSES.len() + 1));
                }
                _ => observer(Event::Downloading { url: &address::bare(address), after: Some(&cause) }),
            }
        }
        std::thread::sleep(pauses.into_iter().min().unwrap_or_default());
        rounds = if is_fruitless { rounds + 1 } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_follow_a_redirect_to_tls_and_to_no_other_host_or_port() {
        let follow = |first, next| is_same_server(&Url::parse(first).unwrap(), &Url::parse(next).unwrap());
        assert!(
            follow("https://hub.test/a", "https://hub.test:443/b") && follow("http://hub.test", "https://hub.test")
        );
        for next in ["http://hub.test", "https://cdn.hub.test", "https://hub.test:8443", "https://hub.test@other.test"]
        {
            assert!(!follow("https://hub.test/a", next), "{next}");
        }
    }
}
