//! Windows of a series span no gap and no two groups, and no later row reaches training.

use crate::cases::{noise, table};
use crate::support::Project;

const SERIES: &str = "train = csv(\"t.csv\", \"y\"), time = \"t\", window = (4, 2)";

fn row(time: usize) -> String {
    format!("{time},{:.3},{:.3}", noise(time, 1), noise(time, 2))
}

fn windows(project: &Project, fields: &str) -> usize {
    project.on(&format!("{SERIES}, {fields}")).members("train").len()
}

#[test]
fn whatever_the_held_out_rows_hold_the_weights_stay_the_same() {
    for case in 0..12 {
        let draw = |stream, count: usize| (noise(case, stream) * count as f64) as usize;
        let (rows, sites, past, steps) = (60 + draw(0, 40), 1 + draw(1, 3), 1 + draw(2, 6), 1 + draw(3, 4));
        let holdouts =
            ["val = 0.25", "val = 0.2, test = 0.2", "val = kfold(3, 1)", "test = 0.3, val = kfold(2, 1)"][case % 4];
        let first_held_out = [0.75, 0.6, 0.5, 0.7 * 2.0 / 3.0][case % 4] * rows as f64 + 2.0;
        let write = |project: &Project, changed_from: f64| {
            let mut all = Vec::from_iter(0..rows * sites);
            all.sort_by(|&a, &b| noise(a, case).total_cmp(&noise(b, case)));
            let row = |at: usize| {
                let (time, site) = (at / sites, at % sites);
                let shift = if time as f64 >= changed_from { 100.0 } else { 0.0 };
                format!("{time},s{site},{:.3},{:.3}", noise(at, 20) + shift, noise(at, 21) - shift)
            };
            project.write("t.csv", table("t,site,x,y", all, row));
            project.learned("")
        };
        let project = Project::new();
        project.on(&format!(
            "train = csv(\"t.csv\", \"y\"), time = \"t\", group = \"site\", window = ({past}, {steps}), {holdouts}"
        ));
        let plain = write(&project, f64::INFINITY);
        assert_eq!(write(&project, first_held_out), plain, "case {case}");
        assert_ne!(write(&project, first_held_out - 5.0), plain, "case {case}");
    }
}

#[test]
fn the_order_of_the_rows_and_repeats_of_them_change_nothing() {
    let project = Project::with_table(table("t,x,y", 0..40, row));
    let clean = project.on(&format!("{SERIES}, val = 0.25")).learned("");
    project.write("t.csv", table("t,x,y", (0..40).rev().chain([7, 8]), row));
    assert_eq!(project.learned(""), clean);
}

#[test]
fn no_window_spans_a_gap_or_two_groups() {
    let project = Project::with_table(table("t,x,y", (0..20).chain(21..41), row));
    assert_eq!(windows(&project, "val = none"), 2 * 15);
    project.exp("check a.exp").exited(0, "1 gap leaves 30 of 35");
    assert_eq!(windows(&project, "val = none, max_gap = 2"), 35);

    project.write("t.csv", table("site,t,x,y", 0..40, |time| format!("{},{}", ["a", "b"][time / 20], row(time))));
    assert_eq!(windows(&project, "val = none, group = \"site\""), 2 * 15);

    project.write("t.csv", table("t,x,y", (0..60).filter(|day| day % 7 < 5), row));
    let remedy = project.on(&format!("{SERIES}, val = none")).refuses("no window spans a gap").offers("max_gap");
    assert_eq!(windows(&project, &format!("val = none, {remedy}")), 44 - 5);
}

#[test]
fn a_change_of_the_clocks_is_no_gap_where_the_zone_is_written() {
    let line = |time: String, hour: usize| format!("{time},{:.3},{:.3}", noise(hour, 1), noise(hour, 2));
    let local = |hour: usize| if hour < 10 { (hour + 2, 2) } else { (hour + 1, 1) };
    let project = Project::with_table(table("t,x,y", 0..22, |hour| line(format!("2024-10-27T{hour:02}:00Z"), hour)));
    let clean = project.on(&format!("{SERIES}, val = none")).learned("");
    let zoned = |hour| line(format!("2024-10-27 {:02}:00:00+0{}:00", local(hour).0, local(hour).1), hour);
    project.write("t.csv", table("t,x,y", 0..22, zoned));
    assert_eq!(project.learned(""), clean);

    project.write("t.csv", table("t,x,y", 0..22, |hour| line(format!("2024-10-27 {:02}:00", local(hour).0), hour)));
    project.exp("check a.exp").exited(0, "as when clocks are put back");
    assert_eq!(project.members("train").len(), (9 - 5) + (11 - 5));
}

#[test]
fn several_series_without_a_group_are_refused() {
    let project = Project::with_table(table("t,x,y", 0..60, |at| format!("{},{at},{:.3}", at / 2, noise(at, 1))));
    project.on(&format!("{SERIES}, val = none")).refuses("are not one series");
}

#[test]
fn a_forecast_is_of_what_follows_each_series() {
    let sites = |time: usize| format!("{},{}", ["a", "b"][time / 30], row(time));
    let project = Project::with_table(table("site,t,x,y", 0..60, sites));
    project.on(&format!("{SERIES}, val = none, group = \"site\"")).exp("run a.exp").succeeded();
    let all = project.json("predict e t.csv");
    assert_eq!((&all[0]["input"], &all[1]["input"]), (&"a in t.csv after 29".into(), &"b in t.csv after 59".into()));
    project.write("latest.csv", table("site,t,x,y", 56..60, sites));
    assert_eq!(project.json("predict e latest.csv")[0]["value"], all[1]["value"]);
    project.write("latest.csv", table("site,t,x,y", [55, 57, 58, 59], sites));
    project.exp("predict e latest.csv").exited(1, "needs 4 rows without a gap");
}

#[test]
fn label_columns_are_matched_by_name() {
    let project = Project::with_table(table("t,x,y", 0..40, row));
    project.write("later.csv", table("t,x,y", 40..60, |time| format!("{time},{:.3},{}", noise(time, 1), 5 + time % 3)));
    let fields = |order: &str| {
        format!(
            "train = csv(\"t.csv\", [\"x\", \"y\"]), test = csv(\"later.csv\", {order}), time = \"t\", window = (4, 2)"
        )
    };
    let error = project.on(&fields("[\"x\", \"y\"]")).metric("test_rmse");
    assert_eq!(project.on(&fields("[\"y\", \"x\"]")).metric("test_rmse"), error);
    project.write("b.exp", "dataset later { train = csv(\"later.csv\", [\"y\", \"x\"]), val = none }");
    assert_eq!(project.json("eval e b.exp later")[0]["metrics"].as_object().unwrap().values().nth(1).unwrap(), error);
}

#[test]
fn rows_at_another_step_are_refused() {
    let project = Project::with_table(table("t,x,y", 0..40, row));
    project.write("later.csv", table("t,x,y", (48..400).step_by(24), row));
    project.on(&format!("{SERIES}, val = none")).exp("run a.exp").succeeded();
    project.exp("predict e later.csv").exited(1, "24.0 times as far apart");
    project.on(&format!("{SERIES}, test = csv(\"later.csv\", \"y\")")).refuses("24.0 times as far apart");
}

#[test]
fn dates_that_are_written_as_numbers_have_no_gap_at_the_end_of_a_month() {
    let days = (20240120..=20240131).chain(20240201..=20240208);
    let months = (202301..=202312).chain(202401..=202408);
    for times in [days, months] {
        assert_eq!(windows(&Project::with_table(table("t,x,y", times, row)), "val = none"), 20 - 5);
    }
}

#[test]
fn no_window_is_scored_whose_target_has_a_row_that_was_trained_on() {
    let project = Project::with_table(table("t,x,y", 0..40, row));
    project.on(&format!("{SERIES}, val = none")).exp("run a.exp").succeeded();
    let changed = |time| if time % 5 == 0 { format!("{time},0.5,{time}") } else { row(time) };
    project.write("more.csv", table("t,x,y", 0..50, changed));
    project.write("b.exp", "dataset more { train = csv(\"more.csv\", \"y\"), val = none }");
    assert_eq!(project.json("eval e b.exp more")[0]["samples"], 9);
}
