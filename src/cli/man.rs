//! Generates the manual page from the descriptions in `arguments.rs`.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_mangen::Man;

use super::arguments::{CommandLine, ENVIRONMENT};

const CLOSING: &str = r".SH EXIT STATUS
.TP
0
Done. A diverged trial is a result, not a failure.
.TP
1
The spec or an input is wrong, and nothing was trained.
.TP
2
Wrong usage.
.TP
3
Some trials or jobs failed. What has finished is stored.
.TP
128 + n
Checkpointed and left on signal n. The same command carries on.
.SH SEE ALSO
\fBexp doc\fR prints the reference of the language, \fBexp explain\fR describes a diagnostic, and \fBexp new\fR writes a spec to start from.
";

type Section = fn(&Man, &mut dyn Write) -> io::Result<()>;

/// Returns the page in roff, with all commands on it.
pub fn page() -> String {
    let root = CommandLine::command().disable_help_subcommand(true);
    let mut page = render(&root, Man::render_title);
    page += &format!(".SH NAME\n{}", body(&root, Man::render_name_section));
    page += &format!(".SH SYNOPSIS\n{}", body(&root, Man::render_synopsis_section));
    page += ".SH COMMANDS\n";
    for command in root.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = command.get_name();
        let command = command.clone().bin_name(format!("exp {name}")).disable_help_flag(true);
        let sections: [Section; 3] =
            [Man::render_synopsis_section, Man::render_description_section, Man::render_options_section];
        page += &format!(".SS {name}\n{}", sections.map(|section| body(&command, section)).join(".PP\n"));
    }
    page += &format!(".SH OPTIONS\n{}.SH ENVIRONMENT\n", body(&root, Man::render_options_section));
    for (name, meaning) in ENVIRONMENT.lines().skip(1).filter_map(|line| line.trim().split_once(' ')) {
        page += &format!(".TP\n\\fB{name}\\fR\n{}\n", meaning.trim());
    }
    // clap_mangen writes UTF-8, which groff reads only where this first line says so.
    format!(".\\\" -*- coding: UTF-8 -*-\n{page}{CLOSING}")
}

fn render(command: &Command, section: Section) -> String {
    let mut text = Vec::new();
    section(&Man::new(command.clone()), &mut text).expect("memory takes every write");
    String::from_utf8_lossy(&text).into_owned()
}

/// Renders a section without its heading.
fn body(command: &Command, section: Section) -> String {
    render(command, section).split_inclusive('\n').skip_while(|line| !line.starts_with(".SH")).skip(1).collect()
}
