//! Draws who can reach whom as an SVG: a row for each sender, and a column for each recipient.

use mirrornet_common::topic::PREFIX;

use super::svg::{
    BOLD, CELL, CHARACTER, FAINT, INK, LINE, MARGIN, RULE, SAFE, UNSAFE, opening, text, width,
};
use crate::{
    exposure::{TieredAgent, by_tier},
    topology::Topology,
    wording::{count, list},
};

/// The most agents in a drawing, which has a cell for each pair.
const MAX_AGENTS: usize = 100;

const LEGEND: [(&str, &str); 4] = [
    (FAINT, "Each row reaches the columns marked. Hollow: only by replying."),
    (UNSAFE, "Red diamond: to a higher tier, with no quarantine."),
    (SAFE, "Green square: through the recipient's quarantine."),
    (INK, "Black circle: to the same tier or a lower one."),
];
const TOPIC_LEGEND: (&str, &str) = (FAINT, "Ring: also by a topic that the row publishes to.");

/// An SVG of which agents can reach which, from the lowest tier up.
pub fn agents(topology: &Topology) -> String {
    let mut agents = by_tier(topology);
    let title = match agents.len() {
        all if all > MAX_AGENTS => format!("Who can reach whom: {MAX_AGENTS} of {all} agents"),
        all => format!("Who can reach whom: {}", count(all, "agent")),
    };
    // The lowest and the highest are those that matter most.
    if agents.len() > MAX_AGENTS {
        agents.drain(MAX_AGENTS / 2..agents.len() - MAX_AGENTS / 2);
    }
    let label = |agent: &TieredAgent| format!("{} ({})", agent.name, agent.tier);
    let left = MARGIN + agents.iter().map(|m| width(&label(m))).max().unwrap_or(0) + CHARACTER;
    let top = MARGIN + 2 * LINE + agents.iter().map(|m| width(m.name.as_str())).max().unwrap_or(0);
    let right = left + agents.len() * CELL;
    let bottom = top + agents.len() * CELL;
    let full_width = right.max(MARGIN + width(LEGEND[0].1)) + MARGIN;
    let mut legend = LEGEND.to_vec();
    if !topology.policy().topics().is_empty() {
        legend.push(TOPIC_LEGEND);
    }
    let full_height = bottom + (legend.len() + 1) * LINE + MARGIN / 2;

    let mut svg = opening(full_width, full_height, &title);
    svg += &text(MARGIN, MARGIN + LINE / 2, INK, BOLD, &title);
    for (row, from) in agents.iter().enumerate() {
        let x = left + row * CELL + CELL / 2;
        let y = top - CHARACTER;
        let upright = format!(" transform=\"translate(4) rotate(-90 {x} {y})\"");
        svg += &text(x, y, INK, &upright, from.name.as_str());
        let y = top + row * CELL + CELL / 2;
        svg += &text(MARGIN, y + 4, INK, "", &label(from));
        for (column, to) in agents.iter().enumerate().filter(|&(column, _)| column != row) {
            svg += &mark(left + column * CELL + CELL / 2, y, from, to);
        }
    }
    for (at, (colour, line)) in legend.iter().enumerate() {
        svg += &text(MARGIN, bottom + (at + 1) * LINE + LINE / 2, colour, "", line);
    }
    svg + "</svg>\n"
}

fn mark(x: usize, y: usize, from: &TieredAgent, to: &TieredAgent) -> String {
    let Some(hop) = from.hop_to(to) else {
        return format!("<circle cx=\"{x}\" cy=\"{y}\" r=\"2\" fill=\"{RULE}\"/>\n");
    };
    let (class, colour, outline) = match (hop.quarantined, from.tier < to.tier) {
        (true, _) => ("quarantined", SAFE, "m-6 -6h12v12h-12z"),
        (false, true) => ("exposed", UNSAFE, "m0 -8l8 8l-8 8l-8 -8z"),
        (false, false) => ("open", INK, "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0 -12 0z"),
    };
    let fill = if hop.by_reply { "#fff" } else { colour };
    let mut title = format!("{} to {}", from.name, to.name);
    let mut ring = String::new();
    let topics = from.topics_to(to);
    if !topics.is_empty() {
        title += &format!(", also by {}", list(topics.iter().map(|it| format!("{PREFIX}{it}"))));
        ring = format!(
            "<circle class=\"topic\" cx=\"{x}\" cy=\"{y}\" r=\"12\" fill=\"none\" \
             stroke=\"{colour}\"/>\n"
        );
    }
    format!(
        "{ring}<path class=\"{class}\" d=\"M{x} {y}{outline}\" fill=\"{fill}\" stroke=\"{colour}\" \
         stroke-width=\"2\"><title>{title}</title></path>\n"
    )
}
