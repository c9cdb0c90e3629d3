//! Draws relays against groups as an SVG: a column for each relay, and a row for each group.

use mirrornet_common::{RelaySet, RouteKind};

use super::svg::{
    BOLD, CELL, CHARACTER, FAINT, INK, LINE, MARGIN, MARK, MARK_BAND, RULE, SAFE, UNSAFE, escaped,
    opening, text, width,
};
use crate::{
    check::CheckReport,
    entries::SetEntry,
    topology::Topology,
    wording::{clip, count},
};

/// The most characters in a row's label. Its tooltip has the rest.
const MAX_LABEL: usize = 48;

/// An SVG of which relays are in which groups, with the fewest groups that take a majority marked.
/// Each set has a drawing of its own, below the one before.
pub fn relays(topology: &Topology) -> String {
    if let [only] = topology.sets() {
        return set(only);
    }
    let mut drawings = String::new();
    let mut full_width = 0;
    let mut full_height = 0;
    for (svg, width, height) in topology.sets().iter().map(draw) {
        drawings += &format!("<g transform=\"translate(0 {full_height})\">\n{svg}</g>\n");
        full_width = full_width.max(width);
        full_height += height;
    }
    let title = count(topology.sets().len(), "route set");
    opening(full_width, full_height, &title) + &drawings + "</svg>\n"
}

/// The drawing that [`relays`] makes of one set.
pub fn set(set: &SetEntry) -> String {
    draw(set).0
}

/// An SVG, with its width and height.
fn draw(set: &SetEntry) -> (String, usize, usize) {
    let report = CheckReport::of_set(set);
    let rows = rows(set, &report);
    let marked = rows.iter().filter(|row| row.marked);
    let taken = marked.fold(RelaySet::EMPTY, |all, row| all | row.members) & set.quorum.members();
    let headline = report.to_string().lines().next().unwrap_or_default().to_owned();
    let legend = legend(set, &report, taken);

    let longest_name = set.relays.iter().map(|relay| width(relay.name.as_str())).max();
    let name_room = longest_name.filter(|&longest| longest > CELL - 4);
    let label_room = rows.iter().map(|row| width(&clip(&row.label, MAX_LABEL))).max();
    let grid = Grid {
        left: MARGIN + label_room.unwrap_or(0) + 2 * CHARACTER,
        top: MARGIN + 2 * LINE + name_room.unwrap_or(LINE / 2),
        columns: set.relays.len(),
        voting: set.quorum.members(),
    };
    let bottom = grid.top + rows.len() * CELL;
    let captions = legend.iter().chain([&headline]).map(|line| MARGIN + width(line));
    let full_width = captions.fold(grid.right(), usize::max) + MARGIN;
    let full_height = bottom + (legend.len() + 1) * LINE + MARGIN / 2;

    let mut svg = opening(full_width, full_height, &headline);
    let colour = if report.safe { SAFE } else { UNSAFE };
    svg += &text(MARGIN, MARGIN + LINE / 2, colour, BOLD, &headline);
    for (column, relay) in set.relays.iter().enumerate() {
        let (colour, weight) = match (taken.contains(column), !relay.votes()) {
            (true, _) => (MARK, BOLD),
            (false, true) => (FAINT, " font-style=\"italic\""),
            (false, false) => (INK, ""),
        };
        let x = grid.centre(column);
        let y = grid.top - CHARACTER;
        let placing = match name_room {
            Some(_) => format!(" transform=\"translate(4) rotate(-90 {x} {y})\""),
            None => " text-anchor=\"middle\"".to_owned(),
        };
        svg += &text(x, y, colour, &(placing + weight), relay.name.as_str());
    }
    for (at, row) in rows.iter().enumerate() {
        svg += &grid.draw(at, row);
    }
    for (at, line) in legend.iter().enumerate() {
        let colour = if at == 0 { MARK } else { FAINT };
        svg += &text(MARGIN, bottom + (at + 1) * LINE + LINE / 2, colour, "", line);
    }
    (svg + "</svg>\n", full_width, full_height)
}

/// The declared groups, and the single relays that the weakest combination needs besides.
fn rows(set: &SetEntry, report: &CheckReport) -> Vec<Row> {
    let is_marked = |name: &str, declared| {
        report.breaking_groups.iter().any(|one| one.declared == declared && one.name == name)
    };
    let declared = set.groups.iter().zip(set.group_members()).map(|(group, members)| Row {
        label: match &group.kind {
            Some(kind) => format!("{} ({kind})", group.name),
            None => group.name.clone(),
        },
        members,
        marked: is_marked(&group.name, true),
    });
    let alone = set.relays.iter().enumerate().filter_map(|(at, relay)| {
        let label = format!("relay {} alone", relay.name);
        let row = Row { label, members: RelaySet::only(at), marked: true };
        is_marked(relay.name.as_str(), false).then_some(row)
    });
    declared.chain(alone).collect()
}

fn legend(set: &SetEntry, report: &CheckReport, taken: RelaySet) -> Vec<String> {
    let mut legend = vec![format!(
        "Shaded: the weakest combination, {} holding {} of {}.",
        count(report.groups_to_break, "group"),
        taken.len(),
        count(report.k, "voting relay")
    )];
    if set.relays.iter().any(|relay| relay.standby) {
        legend.push("Hollow: a standby, which does not vote.".to_owned());
    }
    if set.relays.iter().any(|relay| relay.retired) {
        legend.push("Hollow: a retired relay, which is not in the current set.".to_owned());
    }
    for relay in set.relays.iter().filter(|relay| relay.kind == RouteKind::Nats) {
        legend.push(format!("{} is a NATS cluster, and counts once.", relay.name));
    }
    legend
}

struct Row {
    label: String,
    members: RelaySet,
    /// Part of the weakest combination.
    marked: bool,
}

struct Grid {
    left: usize,
    top: usize,
    columns: usize,
    voting: RelaySet,
}

impl Grid {
    fn centre(&self, column: usize) -> usize {
        self.left + column * CELL + CELL / 2
    }

    fn right(&self) -> usize {
        self.left + self.columns * CELL
    }

    fn draw(&self, at: usize, row: &Row) -> String {
        let (class, colour, band, weight) = match row.marked {
            true => ("group weakest", MARK, MARK_BAND, BOLD),
            false => ("group", INK, "none", ""),
        };
        let left = MARGIN - CHARACTER;
        let top = self.top + at * CELL;
        let middle = top + CELL / 2;
        let mut svg = format!(
            "<g class=\"{class}\"><title>{}</title>\n<rect x=\"{left}\" y=\"{top}\" width=\"{}\" \
             height=\"{CELL}\" fill=\"{band}\" stroke=\"{RULE}\"/>\n",
            escaped(&row.label),
            self.right() - left
        );
        svg += &text(MARGIN, middle + 4, colour, weight, &clip(&row.label, MAX_LABEL));
        for column in 0..self.columns {
            let paint = match (row.members.contains(column), self.voting.contains(column)) {
                (true, true) => format!("r=\"7\" fill=\"{colour}\""),
                (true, false) => format!("r=\"6\" fill=\"#fff\" stroke=\"{FAINT}\""),
                (false, _) => format!("r=\"2\" fill=\"{RULE}\""),
            };
            svg += &format!("<circle cx=\"{}\" cy=\"{middle}\" {paint}/>\n", self.centre(column));
        }
        svg + "</g>\n"
    }
}
