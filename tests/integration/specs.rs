//! The files of `specs/` and `examples/`, run as their comments and `docs/studies.md` say.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{EXP, Project, ROOT, column, files, output};

/// The commands that a spec's first comment gives for two cores. A line that ends in a backslash goes on.
fn commands(spec: &Path) -> Vec<String> {
    let text = fs::read_to_string(spec).unwrap();
    let lines = text.lines().skip_while(|&line| line != "# On two cores:").skip(1);
    let script: String = lines.map_while(|line| line.strip_prefix("#   ")).map(|line| format!("{line}\n")).collect();
    let joined = script.replace("\\\n", "\0");
    joined.lines().map(|command| command.replace('\0', "\\\n")).collect()
}

#[test]
fn each_spec_says_how_it_runs_on_two_cores_and_the_manual_says_the_same() {
    let pages: String = files("docs", "md").iter().map(|page| fs::read_to_string(page).unwrap()).collect();
    for spec in files("specs", "exp") {
        let (commands, name) = (commands(&spec), spec.strip_prefix(ROOT).unwrap().to_str().unwrap());
        assert!(!commands.is_empty(), "{name}");
        assert!(commands.iter().all(|command| command.contains(name) && pages.contains(command)), "{commands:#?}");
    }
}

#[test]
fn each_spec_checks_on_any_cpu() {
    for spec in files("specs", "exp") {
        output(Project::new().command("check").arg(spec).env("EXP_ISA", "portable")).succeeded();
    }
}

#[test]
fn an_instruction_set_is_missed_only_where_a_trial_is_to_run() {
    let project = Project::with(&crate::support::SMALL.replace("batch = 16", "batch = 16, place = cpu(isa = avx2)"));
    project.write("m.yaml", "cpu: { cores: 2, isa: portable }");
    let exp = |command: &str| output(project.command(command).env("EXP_ISA", "portable"));
    exp("check a.exp").succeeded();
    exp("check a.exp --machine m.yaml").exited(1, "asks for avx2, but the CPU of m.yaml allows only portable");
    exp("run a.exp").exited(1, "asks for avx2, but the CPU, or EXP_ISA, allows only portable");
    assert!(!project.path(".exp").exists());
}

/// On the whole of their data, those commands take an hour and need files that are not here.
#[test]
#[ignore = "takes minutes, and needs MPI"]
fn each_spec_runs_as_it_says_on_a_few_random_samples() {
    let project = Project::new().with_programs();
    for spec in files("specs", "exp") {
        let (name, text) = (spec.file_name().unwrap().to_str().unwrap(), fs::read_to_string(&spec).unwrap());
        let fewer_samples = if text.contains("noise(") { "" } else { "--set data.stand_in=20" };
        let fewer_steps = if text.contains("\n  steps = ") { "--set steps=120" } else { "" };
        for command in commands(&spec) {
            let command = command.replacen("exp", "\"$0\"", 1).replacen("specs/", "\"$1\"/specs/", 1);
            let script = format!("{command} {fewer_samples} {fewer_steps} --format json");
            let printed = output(&mut project.program(["sh", "-c", &script, EXP, ROOT])).succeeded().json();
            let is_done = |row: &Value| row["status"] == "done" || row["step_ms"].as_f64() > Some(0.0);
            let rows = printed.as_array().unwrap();
            assert!(!rows.is_empty() && rows.iter().all(is_done), "{name}: {printed:#}");
        }
    }
}

#[test]
#[ignore = "takes a minute"]
fn each_example_runs_as_it_is() {
    for example in files("examples", "exp") {
        let rows = output(Project::new().command("run --format json").arg(&example)).succeeded().json();
        let statuses = column(&rows, "/status");
        assert!(statuses.contains(&"done".into()), "{example:?}");
        assert!(statuses.iter().all(|status| status == "done" || status == "stopped"), "{example:?}: {statuses:?}");
    }
}

/// 1 for a stone of the player to move and -1 for one of the other, by row and column.
type Board = [[i8; 5]; 4];

/// What the move is worth to its player: more for a quicker win or a longer defence, and 0 for a draw.
fn worth(mut board: Board, column: usize) -> Option<i32> {
    let row = (0..4).find(|&row| board[row][column] == 0)?;
    board[row][column] = 1;
    let is_own = |row: i32, column: i32| (0..4).contains(&row) && board[row as usize].get(column as usize) == Some(&1);
    let starts_a_line = |cell: i32| {
        let line = |(up, right): (i32, i32)| (0..3).all(|at| is_own(cell / 5 + at * up, cell % 5 + at * right));
        [(0, 1), (1, 0), (1, 1), (1, -1)].into_iter().any(line)
    };
    if (0..20).any(starts_a_line) {
        return Some(100);
    }
    let turned = board.map(|row| row.map(|stone| -stone));
    let reply = (0..5).filter_map(|column| worth(turned, column)).max().unwrap_or(0);
    Some(reply.signum() - reply)
}

#[test]
#[ignore = "needs Python"]
fn the_games_positions_have_the_moves_of_a_plain_search_and_can_be_learned() {
    let mut project = Project::new().with_programs();
    output(&mut project.program([&*format!("{ROOT}/scripts/connect-three"), "data/connect_three"])).succeeded();
    let read = |name: &str, axes: usize| {
        fs::read(project.path(&format!("data/connect_three/{name}"))).unwrap().split_off(4 + 4 * axes)
    };
    let (boards, moves, results) = (read("boards", 4), read("moves", 1), read("results", 1));
    let mut searched = 0;
    for (at, planes) in boards.chunks(40).enumerate() {
        let stone = |cell: usize| i8::from(planes[cell] > 0) - i8::from(planes[20 + cell] > 0);
        let board: Board = std::array::from_fn(|row| std::array::from_fn(|column| stone(5 * row + column)));
        if board.as_flattened().iter().filter(|&&stone| stone == 0).count() <= 10 {
            let (best, column) = (0..5).filter_map(|column| Some((worth(board, column)?, column))).max().unwrap();
            assert_eq!((moves[at].into(), results[at].cast_signed().into()), (column, best.signum()), "{board:?}");
            searched += 1;
        }
    }
    assert!(searched > 1000, "{searched}");

    project.variables.push(("EXP_DATA".into(), project.path("data").to_str().unwrap().into()));
    let rows = project.json(&format!("run {ROOT}/specs/policy_value.exp --set model.width=32 --set blocks=1"));
    // The commonest move is right in 35% of the positions.
    assert!(rows[0]["metrics"]["test_policy_accuracy"].as_f64().unwrap() > 0.8, "{rows}");
}
