//! No t relays can move a figure outside what the honest ones report.

use mirrornet_common::{Figure, Network, Quorum, Timestamp};
use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    /// The first t relays lie, and any relay may be silent.
    #[test]
    fn a_figure_is_vouched_for_by_honest_relays(t in 0..4usize, said in vec(option::weighted(0.8, 0..4u64), 7)) {
        let said = &said[..2 * t + 1];
        let answered = said.iter().flatten().count();
        let honest = || said[t..].iter().flatten().copied();
        let figure = Quorum::of(said.len()).unwrap().figure(|relay| said[relay]);
        prop_assert_eq!(figure.is_some(), answered > t);
        if let Some(figure) = figure {
            prop_assert!(figure.at_least <= figure.at_most);
            prop_assert!(honest().any(|it| it >= figure.at_least));
            prop_assert!(honest().any(|it| it <= figure.at_most));
            let is_plain = answered == said.len() || (honest().count() > t && honest().min() == honest().max());
            prop_assert!(figure.value().is_some() || !is_plain);
        }
    }
}

#[test]
fn two_route_sets_are_never_counted_together() {
    let network = Network::numbered("test", 1, &[]).unwrap();
    let sets = network.with_sets(&[1, 2, 3], Some((&[4, 5, 6], Timestamp(1)))).unwrap().sets();
    let one_liar_in_each = [9, 1, 1, 9, 2, 2];
    let figure = sets.figure(|relay| Some(one_liar_in_each[relay]));
    assert_eq!(figure, Some(Figure { at_least: 2, at_most: 2 }));
    assert_eq!(sets.agreed(|relay| [0, 3].contains(&relay).then_some(9)), None);
    assert_eq!(sets.figure(|relay| (relay > 1).then_some(1)), None);
}
