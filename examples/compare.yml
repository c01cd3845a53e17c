# A GitHub Actions workflow, for .github/workflows/. It compares a pull request with its base, posts the table as
# a comment, and fails if the program has become more than 5% slower.
name: Performance
on: pull_request

permissions:
  contents: read
  pull-requests: write

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: before
      - uses: actions/checkout@v4
        with:
          path: after

      # Install calor here, in one of the ways in docs/install.md.

      # Both sides are built and run in one job, since two runners are two different machines.
      - name: Build both sides
        run: make -C before && make -C after

      - name: Compare
        run: |
          calor compare --markdown --fail-above 5 -o profiles \
            'before/program after/testdata/input' 'after/program after/testdata/input' >verdict.md

      - name: Post the table
        if: ${{ !cancelled() && hashFiles('verdict.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
          # A pull request from a fork may not comment. It gets the table in the job's summary alone.
          IS_FORK: ${{ github.event.pull_request.head.repo.full_name != github.repository }}
        run: |
          cat verdict.md >>"$GITHUB_STEP_SUMMARY"
          if [ -s verdict.md ] && [ "$IS_FORK" = false ]; then
            gh pr comment "$PULL_REQUEST" --body-file verdict.md
          fi

      - name: Keep the profiles of a failure
        if: ${{ failure() }}
        uses: actions/upload-artifact@v4
        with:
          name: profiles
          path: profiles
