//! Fuses the lexical and the semantic ranking into one.

use crate::policy::FusionMethod;

/// Minimum number of results considered from each ranking.
const MIN_RANKING_DEPTH: usize = 200;
/// The standard `k` constant of reciprocal rank fusion.
const RRF_K: f32 = 60.0;
/// Unrelated texts have a cosine similarity of up to about this value.
pub const UNRELATED_SIMILARITY: f32 = 0.15;
/// A top cosine similarity below this value is a weak match and is not normalized to 1.
pub const STRONG_SIMILARITY: f32 = 0.5;

/// Pairs of a document index and a score from 0 to 1, sorted by descending score.
pub struct Ranking(Vec<(u32, f32)>);

impl Ranking {
    /// Ranks and normalizes `scores`, one per document. Scores up to `floor` are dropped, and the
    /// score that maps to 1 is at least `min_top_score`.
    pub fn new(scores: &[f32], floor: f32, min_top_score: f32, limit: usize) -> Self {
        let scored = (0..).zip(scores.iter().copied()).filter(|&(_, score)| score > floor);
        let depth = MIN_RANKING_DEPTH.max(limit);
        let mut top_results = select_top_scores(scored.collect(), depth + 1);
        let floor = if top_results.len() > depth {
            top_results.pop().map_or(floor, |(_, last)| last)
        } else {
            floor
        };
        let top = top_results.first().map_or(min_top_score, |&(_, top)| top.max(min_top_score));
        for (_, score) in &mut top_results {
            *score = if top > floor { (*score - floor) / (top - floor) } else { 1.0 };
        }
        Self(top_results)
    }

    /// Iterates over the contribution of this ranking to each document, from 0 to 1.
    fn iter_contributions(&self, fusion: FusionMethod) -> impl Iterator<Item = (u32, f32)> {
        self.0.iter().zip(1u16..).map(move |(&(document, score), rank)| match fusion {
            FusionMethod::Scores => (document, score),
            FusionMethod::Rrf => (document, (RRF_K + 1.0) / (RRF_K + f32::from(rank))),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FusedHit {
    pub document: u32,
    pub score: f32,
    /// Whether the semantic contribution to the score exceeds the lexical one.
    pub is_semantic_match: bool,
}

/// Fuses both rankings. A document for which `is_embedded` is `false` gets its lexical score
/// without a penalty.
pub fn fuse_rankings(
    fusion: FusionMethod,
    [lexical, semantic]: [&Ranking; 2],
    is_embedded: impl Fn(u32) -> bool,
    limit: usize,
) -> Vec<FusedHit> {
    let mut contributions =
        std::collections::HashMap::<u32, [f32; 2]>::with_capacity(2 * MIN_RANKING_DEPTH);
    for (ranking_index, ranking) in [lexical, semantic].into_iter().enumerate() {
        for (document, contribution) in ranking.iter_contributions(fusion) {
            contributions.entry(document).or_default()[ranking_index] = contribution;
        }
    }
    let scores = contributions.iter().map(|(&document, &[lexical, semantic])| {
        (document, if is_embedded(document) { lexical.midpoint(semantic) } else { lexical })
    });
    let top_results = select_top_scores(scores.collect(), limit).into_iter();
    top_results
        .map(|(document, score)| {
            let [lexical, semantic] = contributions[&document];
            FusedHit { document, score, is_semantic_match: semantic > lexical }
        })
        .collect()
}

/// Returns the top `count` entries. Ties are ordered by document index, so the result is
/// independent of indexing order.
fn select_top_scores(mut scored: Vec<(u32, f32)>, count: usize) -> Vec<(u32, f32)> {
    let order = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if scored.len() > count {
        scored.select_nth_unstable_by(count, order);
        scored.truncate(count);
    }
    scored.sort_unstable_by(order);
    scored
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fuse_scores(fusion: FusionMethod, lexical: &[f32], semantic: &[f32]) -> Vec<FusedHit> {
        let lexical = Ranking::new(lexical, 0.0, 0.0, 10);
        fuse_rankings(
            fusion,
            [&lexical, &Ranking::new(semantic, UNRELATED_SIMILARITY, STRONG_SIMILARITY, 10)],
            |_| true,
            10,
        )
    }

    #[test]
    fn score_fusion_preserves_margin_that_rrf_ignores() {
        let lexical = [20.0, 2.0, 1.0, 0.0];
        let semantic = [0.58, 0.60, 0.59, 0.05];
        let order =
            |fusion| fuse_scores(fusion, &lexical, &semantic).into_iter().map(|hit| hit.document);
        assert!(order(FusionMethod::Scores).eq([0, 1, 2]));
        assert!(order(FusionMethod::Rrf).eq([1, 0, 2]));
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn ranks_top_document_of_both_rankings_first(
            mut scores in prop::collection::vec((0f32..30.0, -0.2f32..0.8), 1..500),
            best: prop::sample::Index,
            fusion in prop::sample::select(vec![FusionMethod::Scores, FusionMethod::Rrf]),
        ) {
            let best = best.index(scores.len());
            scores[best] = (31.0, 0.9);
            let (lexical, semantic): (Vec<f32>, Vec<f32>) = scores.into_iter().unzip();
            let hits = fuse_scores(fusion, &lexical, &semantic);
            prop_assert_eq!((hits[0].document, hits[0].score), (best as u32, 1.0));
            prop_assert!(hits.is_sorted_by(|a, b| a.score >= b.score));
        }
    }
}
