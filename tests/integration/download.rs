//! Where standard data is looked for, and downloads from a server on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use sha2::Digest;

use crate::data::{SPEC, images, labels};
use crate::support::{Project, files, gzip, idx, output};

/// Gives these answers, one to a connection, and then closes its port. Each has a status, the length that it claims and
/// a body. It is also a proxy for any host. Returns the address of a file.
fn serve(answers: Vec<(&'static str, usize, Vec<u8>)>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/set/images.gz", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (status, len, body) in answers {
            let (mut stream, _) = listener.accept().unwrap();
            let request = |stream: &TcpStream| {
                BufReader::new(stream)
                    .lines()
                    .map(Result::unwrap)
                    .take_while(|line| !line.is_empty())
                    .collect::<String>()
            };
            if request(&stream).starts_with("CONNECT") {
                write!(stream, "HTTP/1.1 200 OK\r\n\r\n").unwrap();
                request(&stream);
            }
            write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len}\r\n\r\n").unwrap();
            let _ = stream.write_all(&body);
        }
    });
    url
}

fn serve_once(status: &'static str, body: Vec<u8>) -> String {
    serve(vec![(status, body.len(), body)])
}

fn checksum(body: &[u8]) -> String {
    format!("md5:{}", hex(&md5::Md5::digest(body)))
}

fn project(url: &str, checksum: &str) -> Project {
    let project =
        Project::with(&SPEC.replace("\"images\"", &format!("download(\"{url}\", \"{checksum}\", \"my_set\")")));
    project.write("labels", labels());
    project
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}

#[test]
fn a_file_is_downloaded_once() {
    let body = gzip(&images());
    for checksum in
        [format!("sha256:{}", hex(&sha2::Sha256::digest(&body))), format!("md5:{}", hex(&md5::Md5::digest(&body)))]
    {
        let project = project(&serve_once("200 OK", body.clone()), &checksum);
        project.exp("run a.exp").exited(0, "downloading http://");
        assert!(!project.exp("run a.exp --fresh").succeeded().stderr.contains("downloading"));
        assert_eq!(files(project.path(".cache/exp"), "gz").len(), 1);
    }
}

#[test]
fn a_failed_download_says_why_and_leaves_nothing() {
    for (status, cause) in [("200 OK", "its checksum is"), ("404 Not Found", "404")] {
        let project = project(&serve_once(status, gzip(&images())), &format!("md5:{}", "0".repeat(32)));
        project.exp("run a.exp").exited(1, cause).exited(1, "a.exp:2:15").exited(1, "$EXP_DATA/my_set/images.gz");
        assert!(!project.path(".cache").exists() || files(project.path(".cache"), "gz").is_empty());
    }
}

#[test]
fn a_download_is_tried_again_after_a_busy_server_and_a_broken_connection() {
    let body = gzip(&images());
    let answers = vec![
        ("503 Busy", 0, Vec::new()),
        ("200 OK", body.len(), body[..9].to_vec()),
        ("200 OK", body.len(), body.clone()),
    ];
    let run = project(&serve(answers), &checksum(&body)).exp("run a.exp").succeeded();
    assert_eq!(run.stderr.matches("trying again").count(), 2, "{}", run.stderr);
}

#[test]
fn a_download_goes_through_the_proxy_unless_its_host_is_exempt() {
    let body = gzip(&images());
    let host = |url: &str| url.trim_end_matches("/set/images.gz").to_string();
    for (exempt, [of_proxy, of_site]) in [("", ["200 OK", "404 Not Found"]), ("127.0.0.1", ["404 Not Found", "200 OK"])]
    {
        let project = project(&serve_once(of_site, body.clone()), &checksum(&body));
        output(
            project
                .command("run a.exp")
                .env("http_proxy", host(&serve_once(of_proxy, body.clone())))
                .env("no_proxy", exempt),
        )
        .succeeded();
    }
}

#[test]
fn without_a_network_the_help_names_the_place_for_a_copy() {
    let project = Project::with(
        &SPEC.replace("\"images\"", &format!("download({:?}, {:?})", serve(Vec::new()), checksum(&images()))),
    );
    project.write("labels", labels());
    let failed = project.exp("run a.exp").exited(1, "at the last of 4 attempts");
    project.write(failed.stderr.split_once("a copy is used if it is at ").unwrap().1.trim(), images());
    project.exp("run a.exp").succeeded();
}

#[test]
fn a_standard_dataset_is_found_in_exp_data_and_its_faults_are_shown_where_it_is_used() {
    let project = Project::with(
        "use std.datasets.mnist\nexperiment e { data = mnist(limit = 8), model = flatten -> dense(classes) }",
    );
    let digits = |count: u32| idx(0x08, &[count], &(0..count).map(|sample| (sample % 10) as u8).collect::<Vec<_>>());
    project.write("data/mnist/train-images-idx3-ubyte", idx(0x08, &[60_000, 28, 28], &vec![0; 60_000 * 784]));
    project.write("data/mnist/train-labels-idx1-ubyte.gz", gzip(&digits(60_000)));
    project.write("data/mnist/t10k-labels.idx1-ubyte", digits(10));
    project.write("data/mnist/t10k-images-idx3-ubyte.gz", gzip(&idx(0x08, &[10, 28, 28], &[0; 7840])));
    let run = || output(project.command("run a.exp").env("EXP_DATA", "data"));
    run().exited(0, "8 train + 8 test samples");
    project.write("data/mnist/t10k-images-idx3-ubyte.gz", gzip(&idx(0x08, &[10, 28, 28], &[0; 784])));
    run().exited(1, "data/mnist/t10k-images-idx3-ubyte.gz is cut short").exited(1, "a.exp:2:23");
}
