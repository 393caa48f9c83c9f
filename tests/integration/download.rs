//! Where standard data is looked for, and downloads from a server on this machine.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use sha2::Digest;

use crate::data::{SPEC, images, labels};
use crate::server::{Reply, Server, free_port, header};
use crate::support::{EXP, Project, files, gzip, idx, output};

pub fn body() -> Vec<u8> {
    gzip(&images())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}

fn md5(body: &[u8]) -> String {
    format!("md5:{}", hex(&md5::Md5::digest(body)))
}

/// Its images are a file that each of the `sites` has.
fn expecting(sites: &[&str], checksum: &str) -> Project {
    let urls = Vec::from_iter(sites.iter().map(|site| format!("{site}/set/images.gz")));
    let urls = if let [one] = &urls[..] { format!("{one:?}") } else { format!("{urls:?}") };
    let project = Project::with(&SPEC.replace("\"images\"", &format!("download({urls}, {checksum:?}, \"my_set\")")));
    project.write("labels", labels());
    project
}

pub fn fetching(sites: &[&str]) -> Project {
    expecting(sites, &md5(&body()))
}

fn ranges(site: &Server) -> Vec<String> {
    site.requests().iter().map(|request| header(request, "range").unwrap_or("all").into()).collect()
}

#[test]
fn a_file_is_downloaded_once() {
    for checksum in [format!("sha256:{}", hex(&sha2::Sha256::digest(body()))), md5(&body())] {
        let site = Server::always("200 OK", &body());
        let project = expecting(&[&site.address], &checksum);
        project.exp("run a.exp").exited(0, "downloading http://");
        project.exp("run a.exp --fresh").succeeded();
        assert_eq!([site.requests().len(), files(project.path(".cache/exp"), "gz").len()], [1, 1]);
    }
}

#[test]
fn a_download_has_the_mode_that_the_umask_allows() {
    for (umask, mode) in [("002", 0o664), ("077", 0o600)] {
        let project = fetching(&[&Server::always("200 OK", &body()).address]);
        output(&mut project.program(["/bin/sh", "-c", &format!("umask {umask}; \"$0\" run a.exp"), EXP])).succeeded();
        let file = &files(project.path(".cache/exp"), "gz")[0];
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, mode);
    }
}

#[test]
fn a_failed_download_says_why_and_leaves_nothing() {
    for (status, cause) in [("200 OK", "its checksum is"), ("404 Not Found", "404")] {
        let project = expecting(&[&Server::always(status, &body()).address], &md5(b"other"));
        project.exp("run a.exp").exited(1, cause).exited(1, "a.exp:2:15").exited(1, "$EXP_DATA/my_set/images.gz");
        assert!(["gz", "part"].iter().all(|ending| files(project.path(".cache"), ending).is_empty()));
    }
}

#[test]
fn a_download_goes_on_where_a_connection_has_broken() {
    let site = Server::new(|request, number| match number {
        0 => Reply::new("503 Busy", b""),
        1..=5 => Reply::range(request, &body()).broken_after(4),
        _ => Reply::range(request, &body()),
    });
    fetching(&[&site.address]).exp("run a.exp").exited(0, "trying again");
    assert_eq!(ranges(&site), ["all", "all", "bytes=4-", "bytes=8-", "bytes=12-", "bytes=16-", "bytes=20-"]);

    let without_ranges = Server::new(|_, number| Reply::ok(&body()).broken_after([9, body().len()][number]));
    fetching(&[&without_ranges.address]).exp("run a.exp").succeeded();
}

#[test]
fn the_next_command_goes_on_with_what_has_come_unless_that_is_wrong() {
    for (start, expected) in [(body(), &["bytes=9-"][..]), (vec![0; body().len()], &["bytes=9-", "all"])] {
        let site = Server::new(move |request, number| match number {
            0 => Reply::ok(&start).broken_after(9),
            1 => Reply::new("404 Not Found", b""),
            _ => Reply::range(request, &body()),
        });
        let project = fetching(&[&site.address]);
        project.exp("run a.exp").exited(1, "404");
        site.requests();
        project.exp("run a.exp").succeeded();
        assert_eq!(ranges(&site), expected);
        assert!(files(project.path(".cache"), "part").is_empty());
    }
}

#[test]
fn a_server_that_limits_requests_is_left_alone_for_as_long_as_it_asks() {
    for (name, value) in [("Retry-After", "4"), ("RateLimit", "\"resolvers\";r=0;t=4")] {
        let first = std::sync::OnceLock::new();
        let site = Server::new(move |_, _| match first.get_or_init(Instant::now).elapsed() < Duration::from_secs(4) {
            true => Reply::new("429 Too Many Requests", b"").with(name, value),
            false => Reply::ok(&body()),
        });
        fetching(&[&site.address]).exp("run a.exp").exited(0, "takes none for 4 s");
        assert_eq!(site.requests().len(), 2);
    }
    let site = Server::new(|_, _| Reply::new("429 Too Many Requests", b"").with("Retry-After", "86400"));
    fetching(&[&site.address]).exp("run a.exp").exited(1, "takes none for 86400 s");
    let date = "Fri, 01 Jan 2100 00:00:00 GMT";
    let site = Server::new(|_, _| Reply::new("429 Too Many Requests", b"").with("Retry-After", date));
    fetching(&[&site.address]).exp("run a.exp").exited(1, "too many requests");
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn mirrors_are_tried_in_turn_and_the_secrets_of_each_are_kept() {
    let (wrong, right) = (Server::always("200 OK", b"a login page"), Server::always("200 OK", &body()));
    let sites = [&format!("http://127.0.0.1:{}", free_port()), &wrong.address, &right.address];
    let sites = sites.map(|site| site.replace("//", "//me:hunter2@"));
    let project = fetching(&[&sites[0], &sites[1], &sites[2]]);
    let run = project.exp("run a.exp").exited(0, "its checksum is");
    assert_eq!(header(&right.requests()[0], "authorization"), Some("Basic bWU6aHVudGVyMg=="));
    project.exp("export e --to again.exp").succeeded();
    let written = files(project.path(".exp"), "json").into_iter().chain([project.path("again.exp")]);
    assert!(
        written.map(|file| fs::read_to_string(file).unwrap()).chain([run.stderr]).all(|text| !text.contains("hunter2"))
    );
}

#[test]
fn the_standard_datasets_come_over_https() {
    let library = fs::read_to_string(format!("{}/stdlib/datasets.exp", crate::support::ROOT)).unwrap();
    assert!(library.contains("https://") && !library.contains("http://"));
}

#[test]
fn without_a_network_the_help_names_the_place_for_a_copy() {
    let file = format!("download(\"http://127.0.0.1:{}/images\", {:?})", free_port(), md5(&images()));
    let project = Project::with(&SPEC.replace("\"images\"", &file));
    project.write("labels", labels());
    let failed = project.exp("run a.exp").exited(1, "at the last of 4 attempts");
    project.write(failed.stderr.split_once("a copy is used if it is at ").unwrap().1.trim(), images());
    project.exp("run a.exp").succeeded();
}

#[test]
fn a_standard_dataset_is_found_in_exp_data_and_its_errors_are_shown_where_it_is_used() {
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
