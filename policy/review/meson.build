review_library = static_library(
  'review',
  'amend.cc',
  'amend_windows.cc',
  'attempt.cc',
  'coverage.cc',
  'draft.cc',
  'field_search.cc',
  'findings.cc',
  'gains.cc',
  'lease_gains.cc',
  'portrait.cc',
  'portrait_html.cc',
  'portrait_json.cc',
  'words.cc',
  dependencies: [policy, json],
  override_options: 'optimization=1',  # nothing here is hot, and JSON is slow to optimise
)
review = declare_dependency(link_with: review_library, dependencies: policy)
