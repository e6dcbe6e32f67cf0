<?xml version="1.0" encoding="UTF-8"?>
<!-- For tests only. scripts/tools.sh copies each profile's jars into one directory under .tools. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>nimbo</groupId>
  <artifactId>testbed</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <zookeeper.version>3.9.4</zookeeper.version>
    <storm.version>2.8.3</storm.version>
  </properties>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.6.1</version>
        <configuration>
          <includeScope>runtime</includeScope>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>zookeeper</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.zookeeper</groupId>
          <artifactId>zookeeper</artifactId>
          <version>${zookeeper.version}</version>
        </dependency>
        <!-- The server needs these, but its pom leaves them to the distribution. -->
        <dependency>
          <groupId>io.dropwizard.metrics</groupId>
          <artifactId>metrics-core</artifactId>
          <version>4.1.12.1</version>
        </dependency>
        <dependency>
          <groupId>org.xerial.snappy</groupId>
          <artifactId>snappy-java</artifactId>
          <version>1.1.10.5</version>
        </dependency>
        <dependency>
          <groupId>org.slf4j</groupId>
          <artifactId>slf4j-simple</artifactId>
          <version>2.0.13</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>storm-worker</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.storm</groupId>
          <artifactId>storm-client</artifactId>
          <version>${storm.version}</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>storm</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.storm</groupId>
          <artifactId>storm-server</artifactId>
          <version>${storm.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.storm</groupId>
          <artifactId>storm-core</artifactId>
          <version>${storm.version}</version>
          <exclusions>
            <!-- The Clojure API needs a second repository, and no command or daemon uses it. -->
            <exclusion>
              <groupId>org.apache.storm</groupId>
              <artifactId>storm-clojure</artifactId>
            </exclusion>
            <!-- These would compete with Storm's own Log4j 2. -->
            <exclusion>
              <groupId>ch.qos.reload4j</groupId>
              <artifactId>reload4j</artifactId>
            </exclusion>
            <exclusion>
              <groupId>org.slf4j</groupId>
              <artifactId>slf4j-reload4j</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
